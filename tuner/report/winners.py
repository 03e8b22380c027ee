"""Which candidate won, over layouts and sizes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from algorithms.candidate import Candidate
from topology.placement import Shape
from tuner.storage.records import Row


@dataclass(frozen=True)
class WinnerMap:
    collective: str
    sizes: list[int]
    rows: dict[Shape, dict[int, Row]]
    numbers: dict[Candidate, int]  # from 1, the most frequent first; the default has none


def winner_maps(rows: Sequence[Row]) -> list[WinnerMap]:
    tables: dict[str, dict[Shape, dict[int, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        tables[row.collective][row.shape][row.size_bytes] = row
    return [_winner_map(collective, table) for collective, table in tables.items()]


def _winner_map(collective: str, table: dict[Shape, dict[int, Row]]) -> WinnerMap:
    rows = [row for by_size in table.values() for row in by_size.values()]
    wins = Counter(row.choice for row in rows if not row.choice.is_default)
    numbers = {choice: number for number, (choice, _) in enumerate(wins.most_common(), start=1)}
    return WinnerMap(collective, sorted({row.size_bytes for row in rows}), table, numbers)
