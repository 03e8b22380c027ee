"""Inherited settings that would override a tuning file, or spoil the default as a baseline."""

import re
from collections.abc import Mapping
from pathlib import Path

from algorithms.collectives import COLLECTIVES
from tuning_json.mpich.builtin import Layer

_PREFIXES = ("MPICH_", "MPIR_PARAM_", "MPIR_CVAR_")  # the last that is set wins
LAYERS = {prefix + layer.cvar: layer for prefix in _PREFIXES for layer in Layer}

_OVERRIDE = re.compile(
    r"(?:MPIR_CVAR|MPIR_PARAM|MPICH)_(?:"
    rf"I?(?:{'|'.join(COLLECTIVES).upper()})_"
    r"(?:(?:POSIX_|OFI_)?INTRA_ALGORITHM|COMPOSITION|DEVICE_COLLECTIVE|TREE_\w+|TOPO_\w+)"
    r"|ALLTOALL_THROTTLE|DEVICE_COLLECTIVES|(?:CH3_)?ENABLE_HCOLL|CH4_UCX_ENABLE_UCC|CH4_UCC_ENABLE"
    r"|\w*COLL_SELECTION_TUNING_JSON_FILE|COORDINATES_FILE|COLL_TREE_DUMP"
    r")"
)


def overrides_in(environment: Mapping[str, str]) -> list[str]:
    return sorted(filter(_OVERRIDE.fullmatch, environment))


def tuning_files_in(environment: Mapping[str, str]) -> dict[str, Path]:
    """The files that MPICH would load, by the variable that names each."""
    names = {layer: name for name, layer in LAYERS.items() if name in environment}
    return {name: Path(environment[name]) for name in names.values() if environment[name]}
