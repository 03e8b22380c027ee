"""How many GPUs a node has: by an AMD GPU's partition modes, or in Slurm's words."""

import re
from dataclasses import dataclass

from topology.errors import TunerError, suggest

MEMORY_MODES = ("NPS1", "NPS2", "NPS4")
_GPUS = re.compile(r"(?:gres[:/])?gpu(?::([^:]+?))??(?::(\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class _ComputeMode:
    gpus_per_device: int
    memory_modes: tuple[str, ...]


@dataclass(frozen=True)
class _Model:
    devices_per_node: int
    compute_modes: dict[str, _ComputeMode]


_MODELS = {
    "MI300X": _Model(
        8,
        {
            "SPX": _ComputeMode(1, ("NPS1",)),
            "DPX": _ComputeMode(2, ("NPS1", "NPS2")),
            "QPX": _ComputeMode(4, ("NPS1", "NPS4")),
            "CPX": _ComputeMode(8, ("NPS1", "NPS4")),
        },
    ),
    "MI300A": _Model(
        4,
        {
            "SPX": _ComputeMode(1, ("NPS1",)),
            "TPX": _ComputeMode(3, ("NPS1",)),
            "CPX": _ComputeMode(6, ("NPS1",)),
        },
    ),
}


@dataclass(frozen=True)
class GpuPartition:
    model: str
    compute_mode: str = "SPX"
    memory_mode: str = "NPS1"

    def __post_init__(self) -> None:
        if self.model not in _MODELS:
            raise TunerError(f"unknown GPU model '{self.model}'", _nearest(self.model, *_MODELS))
        if self.memory_mode not in MEMORY_MODES:
            nearest = _nearest(self.memory_mode, *MEMORY_MODES)
            raise TunerError(f"unknown memory mode '{self.memory_mode}'", nearest)
        known = self.compute_mode in _MODELS[self.model].compute_modes
        if not known or self.modes == "SPX/NPS4":
            raise TunerError(f"an {self.model} cannot run {self.modes}", self._valid_pairs())

    @property
    def modes(self) -> str:
        return f"{self.compute_mode}/{self.memory_mode}"

    @property
    def gpus_per_device(self) -> int:
        return _MODELS[self.model].compute_modes[self.compute_mode].gpus_per_device

    @property
    def gpus_per_node(self) -> int:
        """The number of logical GPUs, as programs see them."""
        return _MODELS[self.model].devices_per_node * self.gpus_per_device

    @property
    def warning(self) -> TunerError | None:
        if self.memory_mode in _MODELS[self.model].compute_modes[self.compute_mode].memory_modes:
            return None
        cause = f"{self.modes} is not a listed pair for an {self.model}"
        return TunerError(cause, self._valid_pairs())

    def ranks_by_device(self, ppn: int) -> list[range]:
        """Group a node's ranks by the device that they share, if local rank i takes GPU i."""
        if ppn > self.gpus_per_node:
            raise TunerError(
                f"a node of {self.model}s in {self.compute_mode} has {self.gpus_per_node} logical "
                f"GPUs, too few for {ppn} ranks",
                "lower --ppn",
            )
        step = self.gpus_per_device
        return [range(first, min(first + step, ppn)) for first in range(0, ppn, step)]

    def _valid_pairs(self) -> str:
        modes = _MODELS[self.model].compute_modes
        pairs = (f"{name}/{memory}" for name in modes for memory in modes[name].memory_modes)
        return f"the valid pairs are {', '.join(pairs)}"


def gpus_in(gres: str) -> dict[str, int]:
    """Count the GPUs by type in a request or an offer such as `gpu:mi300x:8(S:0-1),nic:4`."""
    gpus: dict[str, int] = {}
    for item in re.sub(r"\([^()]*\)", "", gres).split(","):
        if match := _GPUS.fullmatch(item):
            kind = match[1] or ""
            gpus[kind] = gpus.get(kind, 0) + int(match[2] or 1)
    return gpus


def _nearest(word: str, *valid: str) -> str:
    return suggest(word, [name.lower() for name in valid])
