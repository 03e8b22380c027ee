"""Gives the MCA variables that force a candidate or load a rules file."""

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import FANOUT, HAN_COLLECTIVES, HAN_SIMPLE, SEGSIZE, TUNED

PREFIX = "OMPI_MCA_"
DYNAMIC_RULES = "coll_tuned_use_dynamic_rules"  # forcing needs it as much as a file does
FILE_SWITCHES = {"tuned": DYNAMIC_RULES, "han": "coll_han_use_dynamic_file_rules"}

READ_AT_START = ("allgatherv",)  # MPI_T may not write their variables

_SUFFIXES = {SEGSIZE: "segmentsize", FANOUT: "chain_fanout"}
_TUNED_MODULE, _SIMPLE_ALGORITHM = 3, 2  # as HAN numbers them


def forcing_variables(candidate: Candidate, han_outranks_tuned: bool) -> dict[str, int]:
    """Return the MCA variables that force a candidate.

    Tuned reads its own when a communicator is made, and HAN reads its own at every call.
    """
    collective = candidate.collective
    if candidate.is_default and collective not in READ_AT_START:
        return {}
    if candidate.algorithm == HAN_SIMPLE:
        return {f"coll_han_use_{collective}_algorithm": _SIMPLE_ALGORITHM}
    name = f"coll_tuned_{collective}_algorithm"
    variables = {name: TUNED[collective].number_of(candidate.algorithm)}
    variables |= {f"{name}_{_SUFFIXES[key]}": int(value) for key, value in candidate.params}
    if han_outranks_tuned and collective in HAN_COLLECTIVES:
        variables[f"coll_han_{collective}_dynamic_global_communicator_module"] = _TUNED_MODULE
    return variables


def file_parameter(component: str) -> str:
    return f"coll_{component}_dynamic_rules_filename"


def file_variables(component: str, path: object) -> dict[str, str]:
    """Return the environment under which tuned or HAN reads a rules file."""
    return {PREFIX + FILE_SWITCHES[component]: "1", PREFIX + file_parameter(component): str(path)}
