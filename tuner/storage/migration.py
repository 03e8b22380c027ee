"""Records of the store's earlier versions, as today's. The file itself is never rewritten."""

import re
from collections.abc import Iterator
from typing import Any

from topology.model import MAX_NODES
from topology.placement import MAX_PPN
from tuning_json.table import EVERY_SIZE

_STAGE = re.compile(r"(.*?)(?:, round (\d+))?(?:, launch (\d+))?")


def upgraded(version: int, name: str, record: Any) -> Iterator[tuple[str, Any]]:
    """Yield the names and records that take this one's place."""
    for kind, each in _from_version_1(name, record) if version == 1 else [(name, record)]:
        if version < 3 and kind in ("decision", "result"):
            each["plan"] = {"rules": list(_as_one_list(each["plan"]))}
        yield kind, each


def _as_one_list(plan: Any) -> Iterator[Any]:
    """Yield a plan's rules, from a list for each delivery. A pin had no layouts of its own."""
    yield from plan.get("rules", ())
    for pin in plan.get("pins", ()):
        reach = {"min_nodes": 1, "max_nodes": MAX_NODES, "ppn": 1, "max_ppn": MAX_PPN}
        whole = pin | reach | {"min_bytes": 0, "max_bytes": EVERY_SIZE}
        yield from (rule | {"delivery": "pin"} for rule in (whole, *pin.get("variations", ())))
    yield from (rule | {"delivery": "selector"} for rule in plan.get("selector_rules", ()))


def _from_version_1(name: str, record: Any) -> Iterator[tuple[str, Any]]:
    if name == "setup" and (mpich := record.pop("mpich", None)):
        yield "mpich_setup", mpich
    elif name == "measurement":
        _structure_stage(record)
    elif name == "nccl_confirmation":
        name, record = "decision", record | {"notes": []}
    elif name == "phase_done" and record["step"] == "channels":
        record["step"] = "explore"
    yield name, record


def _structure_stage(measurement: Any) -> None:
    """Split a stage's text into fields, and move the mark of a call under the export there."""
    parts = _STAGE.fullmatch(measurement["stage"])
    candidate = measurement["outcome"]["point"]["candidate"]
    if under_export := "export" in dict(candidate["params"]):
        candidate["params"] = []
    values = (*parts.groups(), under_export) if parts else ()
    keys = ("series", "round", "launch", "under_export")
    measurement["stage"] = dict(zip(keys, values, strict=True))
