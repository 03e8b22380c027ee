"""Gives the CVAR settings that force a candidate. Names drop their MPIR_CVAR_ prefix."""

from collections.abc import Iterable

from algorithms.candidate import Candidate, Value
from algorithms.mpich.catalog import algorithm_of, composition_of
from algorithms.mpich.terms import THROTTLE, WAVE_DEFAULTS

PREFIX = "MPIR_CVAR_"

# MPICH reads a tree's type once, and caches trees without regard to the reorder setting.
_FIXED_AT_START = ("_TREE_TYPE", "_TOPO_REORDER_ENABLE")
_BESIDE_FILES = {THROTTLE: "ALLTOALL_THROTTLE"}


def forcing_cvars(candidate: Candidate) -> dict[str, Value]:
    """Return the CVARs that force a candidate. Enum values go by name, as in the environment."""
    settings: dict[str, Value] = {}
    params = dict(candidate.params)
    if algorithm := algorithm_of(candidate):
        if algorithm.collective != candidate.collective:
            settings[f"{candidate.collective.upper()}_INTRA_ALGORITHM"] = "nb"
        settings[algorithm.cvar] = algorithm.name
        settings |= {p.cvar: params[p.name] for p in algorithm.parameters}
        prefix = algorithm.collective.upper()
        settings |= {f"{prefix}_{n.upper()}": params[n] for n in WAVE_DEFAULTS if n in params}
        if "reorder" in params:
            settings[f"{prefix}_TOPO_REORDER_ENABLE"] = params["reorder"]
    settings |= cvars_beside_files([candidate])
    if composition := composition_of(candidate):
        settings[f"{candidate.collective.upper()}_COMPOSITION"] = composition.cvar_value
        if "shm" in params:
            for inner in composition.within_node:
                settings[f"{inner.upper()}_POSIX_INTRA_ALGORITHM"] = params["shm"]
    return settings


def cvars_beside_files(candidates: Iterable[Candidate]) -> dict[str, Value]:
    """Return the candidates' CVARs that no tuning file can set. They hold for the whole job."""
    params = (param for candidate in candidates for param in candidate.params)
    return {_BESIDE_FILES[name]: value for name, value in params if name in _BESIDE_FILES}


def startup_cvars(candidate: Candidate) -> dict[str, Value]:
    """Return the forcing CVARs that only a new launch can change."""
    return {n: v for n, v in forcing_cvars(candidate).items() if n.endswith(_FIXED_AT_START)}


def switchable_cvars(candidate: Candidate) -> dict[str, Value]:
    """Return the forcing CVARs that MPI_T can change between two calls."""
    return {n: v for n, v in forcing_cvars(candidate).items() if not n.endswith(_FIXED_AT_START)}
