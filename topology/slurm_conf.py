"""Slurm's topology.conf, and what `scontrol show topology` prints."""

import re
from collections import defaultdict
from collections.abc import Iterator

from topology.errors import TunerError, suggest
from topology.files import content_lines, errors_at
from topology.model import Topology
from topology.switch_tree import Switch, check_switch_count, fold_blocks, fold_tree

# The key that starts a line, and the keys that may follow it.
_KEYS = {
    "switchname": ("nodes", "switches", "linkspeed", "level"),
    "blockname": ("nodes", "blockindex", "blocksize"),
    "aggregatedblock": ("nodes", "blockindex", "blocksize"),
    "blocksizes": (),
    "ringname": ("nodes", "ringsize"),
    "torusname": ("nodes", "dims", "placementdims", "anchors"),
}
_KEY = re.compile(r"\b([A-Za-z]++)\s*+=")
_LOOSE_SPACE = re.compile(r"[^,;\s]\s++[^,;]")
_SIZES = re.compile(r"\d{1,9}(?:[,;\s]++\d{1,9}){0,31}", re.ASCII)
_MOST_KEYS = 8


def parse_slurm_conf(text: str) -> Topology:
    found: dict[str, list[Switch]] = defaultdict(list)
    block_sizes: list[int] = []
    for count, (number, line) in enumerate(_joined_lines(text), start=1):
        with errors_at(f"line {number}"):
            check_switch_count(count)
            kind, fields = _fields(line)
            block_sizes += _sizes(fields.get("blocksizes") or fields.get("blocksize"))
        # A torus is named again for each shape of job that it takes.
        if kind.endswith("name") and "placementdims" not in fields:
            # In scontrol's output a spine repeats all the nodes below it.
            nodes = "" if "level" in fields and fields.get("switches") else fields.get("nodes", "")
            found[kind].append(Switch(fields[kind], number, nodes, fields.get("switches", "")))
    if len(found) > 1:
        first, second, *_ = found
        raise TunerError(
            f"line {found[second][0].line}: {second} after {first}; keep one kind of topology"
        )
    kind, switches = next(iter(found.items()), ("switchname", []))
    if kind == "switchname":
        return fold_tree(switches)
    return fold_blocks(switches, block_sizes, kind.removesuffix("name"))


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines, joining one that ends in a backslash to the next."""
    start, parts = 0, []
    for number, line in content_lines(text):
        start = start or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield start, "".join(parts)
            start, parts = 0, []
    if parts:
        yield start, "".join(parts)


def _fields(line: str) -> tuple[str, dict[str, str]]:
    before, *parts = _KEY.split(line.strip(), maxsplit=_MOST_KEYS)
    if before.lower().startswith("include"):
        raise TunerError("Include is not followed; give the output of scontrol show topology")
    if before or not parts:
        raise TunerError(
            f"expected KEY=VALUE, as in SwitchName=s0 Nodes=n[0-3], not '{line:.40}'; "
            "start a comment with #"
        )
    kind = parts[0].lower()
    if kind not in _KEYS:
        raise TunerError(f"a line cannot start with '{parts[0]:.40}'; {suggest(kind[:40], _KEYS)}")
    fields: dict[str, str] = {}
    for key, spelt in zip(map(str.lower, parts[::2]), parts[1::2], strict=True):
        value = spelt.strip().strip(",;").strip()
        if key in fields:
            raise TunerError(f"{key} is given twice; keep one")
        if key != kind and key not in _KEYS[kind]:
            raise TunerError(f"unknown key '{key:.40}'; {suggest(key[:40], _KEYS[kind] or _KEYS)}")
        if _LOOSE_SPACE.search(value) and not value.startswith('"'):
            raise TunerError(f"{key} holds a space in '{value:.40}'; is a comma or an = missing?")
        fields[key] = "" if value == "(null)" else value.strip('"')
    if not fields[kind]:
        raise TunerError(f"{parts[0]} has no value; give it one")
    return kind, fields


def _sizes(text: str | None) -> list[int]:
    if text and not _SIZES.fullmatch(text):
        raise TunerError(f"'{text:.40}' is not a list of block sizes; write it like 16,64")
    return [int(size) for size in re.findall(r"\d+", text or "")]
