"""Inherited settings that would override a tuning file, or spoil the default as a baseline."""

import re
from collections.abc import Mapping

from algorithms.collectives import COLLECTIVES
from tuner.messages import log

_OVERRIDE = re.compile(
    r"(?:MPIR_CVAR|MPIR_PARAM|MPICH)_(?:"
    rf"I?(?:{'|'.join(COLLECTIVES).upper()})_"
    r"(?:(?:POSIX_|OFI_)?INTRA_ALGORITHM|COMPOSITION|DEVICE_COLLECTIVE|TREE_\w+|TOPO_\w+)"
    r"|ALLTOALL_THROTTLE|DEVICE_COLLECTIVES|(?:CH3_)?ENABLE_HCOLL|CH4_UCX_ENABLE_UCC|CH4_UCC_ENABLE"
    r"|\w*COLL_SELECTION_TUNING_JSON_FILE|COORDINATES_FILE|COLL_TREE_DUMP"
    r")|MPI_TUNER_SELECTOR_TABLE"
)


def overrides_in(environment: Mapping[str, str]) -> list[str]:
    return sorted(filter(_OVERRIDE.fullmatch, environment))


def without_overrides(environment: Mapping[str, str]) -> dict[str, str]:
    if found := overrides_in(environment):
        log.warning(
            f"measuring without the inherited {', '.join(found)}; unset them in tuned jobs too "
            "(to improve on an existing tuning file, give it as --base)"
        )
    return {name: value for name, value in environment.items() if name not in found}
