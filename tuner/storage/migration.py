"""The records of the store's version 1, as those of today's. The file itself is never rewritten."""

import re
from collections.abc import Iterator
from typing import Any

_STAGE = re.compile(r"(.*?)(?:, round (\d+))?(?:, launch (\d+))?")


def from_version_1(name: str, record: Any) -> Iterator[tuple[str, Any]]:
    """Yields the names and records that take this one's place."""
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
    """A stage was one text, and a call under the export was marked among its parameters."""
    parts = _STAGE.fullmatch(measurement["stage"])
    candidate = measurement["outcome"]["point"]["candidate"]
    if under_export := "export" in dict(candidate["params"]):
        candidate["params"] = []
    values = (*parts.groups(), under_export) if parts else ()
    keys = ("series", "round", "launch", "under_export")
    measurement["stage"] = dict(zip(keys, values, strict=True))
