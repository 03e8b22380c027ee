"""Finding what is wrong in stored values that are well formed, but that no search wrote."""

import re
from collections.abc import Iterator, Sequence

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.compositions import is_selectors
from algorithms.mpich.catalog import algorithms_for, composition_of
from algorithms.mpich.cvars import switchable_cvars
from algorithms.mpich.terms import SUPPORTED_VERSIONS, THROTTLE, TREE_TYPES, WAVE_DEFAULTS
from benchmarks.mpich import InstalledMpich
from topology.errors import TunerError
from tuner.plan import Plan
from tuner.storage.records import MpichSetup, Row, Setup
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.loading import load_tree
from tuning_json.table import Rule

_OPTIONAL_PARAMETERS = {"composition", "shm", "reorder", THROTTLE, *WAVE_DEFAULTS}


def in_setup(setup: Setup, mpich: MpichSetup) -> Iterator[str]:
    library = mpich.installed
    if max(setup.node_counts) > len(setup.nodes):
        yield "it has too few nodes"
    if not re.match(r"\d+\.\d+", library.release) or library.version[:2] not in SUPPORTED_VERSIONS:
        yield f"MPICH {library.release} is not a release that we tune"
    for trees in {mpich.builtin, mpich.base}:
        for layer in Layer:
            try:
                load_tree(trees.text(layer), layer, library.version)
            except TunerError as error:
                yield f"the {layer} tree, {error}"


def in_choices(library: InstalledMpich, plan: Plan, rows: Sequence[Row]) -> Iterator[str]:
    chosen = [rule.candidate for rule in plan.rules] + [row.choice for row in rows]
    for candidate in dict.fromkeys(chosen):
        yield from _in_candidate(candidate, library)
    for rule in plan.in_selector:
        yield from _in_selector_rule(rule, library)


def _in_candidate(candidate: Candidate, library: InstalledMpich) -> Iterator[str]:
    """Yield a candidate's faults. Take only the first: each check relies on those before it."""
    if candidate.collective not in COLLECTIVES:
        yield f"'{candidate.collective}' is no collective"
    if is_selectors(candidate):
        return
    offered = {a.name: a.parameters for a in algorithms_for(candidate.collective, library.version)}
    if (parameters := (offered | {"default": ()}).get(candidate.algorithm)) is None:
        yield f"'{candidate.algorithm}' is no algorithm of {candidate.collective}"
        return
    params = dict(candidate.params)
    for name in sorted((params.keys() - _OPTIONAL_PARAMETERS) ^ {p.name for p in parameters}):
        yield f"the parameter '{name}' is missing, or unknown to {candidate.algorithm}"
    minimums = {p.name: p.minimum for p in parameters}
    for name, value in params.items():
        is_valid = {
            "tree_type": value in TREE_TYPES,
            "composition": composition_of(candidate) is not None,
            "shm": isinstance(value, str),
        }.get(name, isinstance(value, int) and value >= minimums.get(name, 0))
        if not is_valid:
            yield f"{name} cannot be {value!r}"


def _in_selector_rule(rule: Rule, library: InstalledMpich) -> Iterator[str]:
    """Yield each value that the library lacks. The selector's table needs its number for it."""
    for cvar, value in switchable_cvars(rule.candidate).items():
        if isinstance(value, str) and value not in library.cvars.get(cvar, ()):
            yield f"the stored library has no {cvar}={value}"
