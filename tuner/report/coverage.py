"""Map where a run's rules apply, how much of that was tried, and which candidates won."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from topology.placement import Shape
from topology.units import format_size
from tuner.request import GRID_STEP, LARGE_BUFFER_BYTES
from tuner.run import Run
from tuner.storage.records import Row, Setup

State = Literal["verified", "predicted", "interpolated", "left alone"]
LEGEND = (
    "Figures are speed-ups ({source}), for a range at one count inside it. ~ is a rule that was "
    "interpolated at that size, and - the default."
)


@dataclass(frozen=True)
class Band:
    """Holds one line of the map, which is for layouts that share their rules."""

    nodes: range
    ppns: range
    timed: Shape  # the layout that the figures were taken on
    sizes: dict[int, tuple[State, float | None]]

    @property
    def label(self) -> str:
        spans = (f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in (self.nodes, self.ppns))
        return " x ".join(spans)

    @property
    def marks(self) -> list[str]:
        return [
            f"{gain:.2f}" if gain else "~" if state == "interpolated" else "-"
            for state, gain in self.sizes.values()
        ]


def coverage(run: Run) -> dict[str, list[Band]]:
    """Return the lines of each collective's map, at the searched sizes."""
    setup, result = run.setup, run.result
    rows = {
        (r.collective, r.shape, r.size_bytes): r
        for r in result.all_rows
        if not r.job and r.route is run.plan_on(r.shape).choice_at(r.point)[0]
    }
    spans = [(range(s.nodes, s.nodes + 1), range(s.ppn, s.ppn + 1), s) for s in setup.shapes]
    if run.library.mpi:
        spans += [(region.nodes, region.ppns, region.check) for region in setup.regions]
    spans.sort(key=lambda span: (span[1][0], span[0][0]))

    def state(collective: str, shape: Shape, size_bytes: int) -> tuple[State, float | None]:
        if run.plan_on(shape).choice(collective, shape, size_bytes)[0] == "default":
            return "left alone", None
        row: Row | None = rows.get((collective, shape, size_bytes))
        if not row or row.route == "default":
            return "interpolated", None
        return "verified" if result.verified else "predicted", row.speedup.ratio

    return {
        collective: [
            Band(
                *span,
                {size: state(collective, span[2], size) for size in setup.sizes_of(collective)},
            )
            for span in spans
        ]
        for collective in dict.fromkeys(row.collective for row in result.rows)
    }


def coverage_json(run: Run) -> list[dict[str, Any]]:
    return [
        {
            "collective": collective,
            "nodes": [band.nodes[0], band.nodes[-1]],
            "ppn": [band.ppns[0], band.ppns[-1]],
            "timed_on": {"nodes": band.timed.nodes, "ppn": band.timed.ppn},
            "sizes": [
                {"bytes": size_bytes, "state": state, "speedup": gain}
                for size_bytes, (state, gain) in band.sizes.items()
            ],
        }
        for collective, bands in coverage(run).items()
        for band in bands
    ]


def remarks_on_coverage(run: Run) -> Sequence[str]:
    setup, plan = run.setup, run.result.plan
    rules = plan.without(plan.pins).rules
    texts = list(_sizes_left_out(setup))
    if not rules or not run.library.mpi:
        return texts
    if any(rule.max_bytes and not rule.is_for_every_size for rule in rules):
        texts.append("Above the largest size searched, no rule applies and the default stays.")
    for name in dict.fromkeys(rule.collective for rule in rules if rule.is_for_every_size):
        texts.append(f"A file's rule for {name} holds for every size, on which ranks can disagree.")
    if len(counts := set(setup.node_counts)) == 1 and (nodes := counts.pop()) > 2:
        texts.append(
            f"The rules cover {nodes} nodes only; --nodes 2:{nodes} tunes every count up to it."
        )
    return texts


def _sizes_left_out(setup: Setup) -> Iterator[str]:
    ranks, names = max(shape.ranks for shape in setup.shapes), defaultdict(list)
    for name in setup.large_sizes:
        largest = setup.sizes_of(name)[-1]
        if COLLECTIVES[name].buffer_bytes(GRID_STEP * largest, ranks) <= LARGE_BUFFER_BYTES:
            names[largest].append(name)
    if limits := [f"{format_size(size)} ({', '.join(each)})" for size, each in names.items()]:
        yield (
            f"Sizes above {' and '.join(limits)} were left out, for lack of time or memory. "
            "A longer --budget goes further."
        )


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
