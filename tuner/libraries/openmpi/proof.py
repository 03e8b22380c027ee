"""Proving by message counts that a rule's algorithm is the one that runs.

Open MPI silently ignores a file that it dislikes. So a call under the export must send, between
each pair of ranks, just what its candidate sends when it is forced.
"""

from collections.abc import Callable, Sequence

from algorithms.candidate import Candidate
from algorithms.mpich.terms import ELEMENT_BYTES
from algorithms.openmpi.catalog import PARTS, algorithm_of
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.openmpi.messages import CountedCall, Messages
from topology.placement import Shape
from tuner.plan import Plan
from tuning_json.table import Rule

# Counts these calls in one launch under a plan's export. None if the library cannot.
Counter = Callable[[Shape, Plan, Sequence[CountedCall]], list[Messages] | None]


def unfollowed(
    installed: InstalledOpenMpi, plan: Plan, shape: Shape, count: Counter
) -> list[Rule] | None:
    """The rules of this layout that do not run, at either end. None if nothing could be counted."""
    tried = [(r, size) for r in plan.rules if r.covers_shape(shape) for size in _ends(r)]
    if not tried:
        return []
    plain = [CountedCall(rule.collective, size) for rule, size in tried]
    forced = [_forced(installed, plan, rule.candidate, shape, size) for rule, size in tried]
    if installed.forcing_beats_files:
        counted = count(shape, plan, plain + forced)
    else:
        counted = count(shape, plan, plain)
        counted = counted and counted + (count(shape, Plan(), forced) or [])
    if not counted:
        return None
    outcomes = zip(tried, counted, counted[len(tried) :], strict=False)
    return list(dict.fromkeys(rule for (rule, _), ran, meant in outcomes if ran != meant))


def _ends(rule: Rule) -> list[int]:
    """In whole elements."""
    first, last = -(-rule.min_bytes // ELEMENT_BYTES), rule.max_bytes // ELEMENT_BYTES
    return sorted({first * ELEMENT_BYTES, last * ELEMENT_BYTES}) if first <= last else []


def _forced(
    installed: InstalledOpenMpi, plan: Plan, candidate: Candidate, shape: Shape, size_bytes: int
) -> CountedCall:
    """Where it cannot run under the files, the collectives that it calls are forced too."""
    cvars, algorithm = dict(installed.forcing(candidate).switched), algorithm_of(candidate)
    if algorithm and not installed.forcing_beats_files:
        whole_bytes = size_bytes * (1 if candidate.collective == "allreduce" else shape.ranks)
        for part in set(algorithm.calls) & set(PARTS):
            cvars |= installed.forcing(
                Plan(plan.rules).choice(part, shape, whole_bytes)[1]
            ).switched
    return CountedCall(candidate.collective, size_bytes, cvars)
