"""What one call runs under a job's rules files, step by step."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from algorithms.candidate import Candidate
from algorithms.mpich.terms import element_bytes
from algorithms.openmpi.builtin import builtin_choice
from algorithms.openmpi.catalog import PARTS, TUNED, algorithm_of, part_bytes
from algorithms.openmpi.fallbacks import fallbacks
from algorithms.openmpi.faults import ONLY_FOR_TWO_RANKS, REORDERS, fault_of
from algorithms.openmpi.space import is_under_han
from topology.placement import Shape
from tuning_json.openmpi.rules import Component, Entry, RulesFile

Files = Mapping[Component, RulesFile]


@dataclass(frozen=True)
class Step:
    component: Component
    candidate: Candidate  # with the built-in choice filled in
    matched_bytes: int
    from_ranks: int | None  # where the rule stands; None without one
    entry: Entry | None
    is_built_in: bool
    fallbacks: tuple[Candidate, ...]  # what the candidate hands this call on to, in turn

    @property
    def runs(self) -> Candidate:
        return (self.candidate, *self.fallbacks)[-1]


def follow(
    files: Files,
    han_outranks_tuned: bool,
    call: tuple[str, Shape, int],
    is_commutative: bool = True,
) -> list[Step]:
    """Return HAN's choice if it has one, then tuned's, then those for the calls made inside."""
    collective, shape, size_bytes = call
    steps = []
    if is_under_han(collective, shape, han_outranks_tuned):
        steps.append(_step(files, Component.HAN, *call))
        # HAN hands non-commutative reductions back to tuned.
        is_kept = is_commutative or collective not in ("allreduce", "reduce")
        if is_kept and steps[0].candidate.algorithm != Component.TUNED:
            return steps
    steps.append(_step(files, Component.TUNED, *call, is_commutative))
    if algorithm := algorithm_of(steps[-1].runs):
        for part in (part for part in algorithm.calls if part in PARTS):
            inner = (part, shape, part_bytes(collective, part, shape.ranks, size_bytes))
            steps += follow(files, han_outranks_tuned, inner, is_commutative)
    return steps


def as_ruled(files: Files, han_outranks_tuned: bool, call: tuple[str, Shape, int]) -> Candidate:
    """Return the candidate that a call runs under these files when nothing is forced."""
    collective = call[0]
    steps = [
        s for s in follow(files, han_outranks_tuned, call) if s.candidate.collective == collective
    ]
    return Candidate(collective) if all(s.is_built_in for s in steps) else steps[-1].candidate


def _step(
    files: Files,
    component: Component,
    collective: str,
    shape: Shape,
    size_bytes: int,
    is_commutative: bool = True,
) -> Step:
    rules = files.get(component, RulesFile(component))
    block = rules.block(collective, shape.ranks)
    matched_bytes = rules.matched_bytes(collective, shape.ranks, size_bytes)
    entry = rules.entry_in(block, matched_bytes)
    untouched = rules.untouched().candidate(collective)
    candidate = entry.choice.candidate(collective) if entry else untouched
    if (is_built_in := candidate == untouched) and component is Component.TUNED:
        candidate = builtin_choice(collective, shape.ranks, size_bytes, is_commutative)
    from_ranks = block.from_ranks if block and entry else None
    width = element_bytes(size_bytes)
    others = fallbacks(candidate, shape.ranks, -(-size_bytes // width), width, is_commutative)
    return Step(component, candidate, matched_bytes, from_ranks, entry, is_built_in, tuple(others))


def faults_in(steps: list[Step], ranks: int, is_commutative: bool) -> Iterator[str]:
    for step in steps:
        candidate = step.runs
        if step.is_built_in or step.component is Component.HAN or candidate.collective not in TUNED:
            continue
        if not algorithm_of(candidate):
            yield f"the call fails with MPI_ERR_ARG: {candidate.collective} has an {candidate}"
        elif candidate.algorithm == ONLY_FOR_TWO_RANKS and ranks != 2:
            yield f"the call fails: {candidate} is only for 2 ranks"
        elif fault_of(candidate) is REORDERS and not is_commutative:
            yield f"with {candidate.collective}'s {candidate}, {REORDERS.effect}"
