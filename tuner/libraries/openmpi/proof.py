"""Proving by message counts that a rule's algorithm is the one that runs.

Open MPI silently ignores a file that it dislikes. So a call under the export must send, between
each pair of ranks, just what its candidate sends when it is forced.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.mpich.terms import ELEMENT_BYTES
from algorithms.openmpi.catalog import PARTS, algorithm_of
from benchmarks.evaluators.interface import JobLost
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.openmpi.messages import CountedCall, Messages, messages_of
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.export.publish import exported
from tuner.library import ENV_SCRIPT, AnySite, Library
from tuner.plan import Plan
from tuning_json.table import Rule

# Counts calls in one launch, under a plan's export and further variables. None if it cannot.
Counter = Callable[[Shape, Plan, Sequence[CountedCall], Mapping[str, str]], list[Messages] | None]
_Launch = tuple[Plan, tuple[tuple[str, str], ...]]


def unfollowed(
    installed: InstalledOpenMpi, plan: Plan, shape: Shape, count: Counter
) -> list[Rule] | None:
    """The rules of this layout that do not run, at either end. None if nothing could be counted."""
    forced_under = plan if installed.forcing_beats_files else Plan()
    launches: dict[_Launch, list[tuple[Rule, CountedCall]]] = defaultdict(list)
    for rule in filter(lambda rule: rule.covers_shape(shape), plan.in_files):
        startup = tuple(installed.forcing(rule.candidate).startup.items())
        for size_bytes in _ends(rule):
            forced = _forced(installed, plan, rule.candidate, shape, size_bytes)
            launches[plan, ()].append((rule, CountedCall(rule.collective, size_bytes)))
            launches[forced_under, startup].append((rule, forced))
    sent: dict[tuple[Rule, int], list[Messages]] = defaultdict(list)
    for (under, startup), tried in launches.items():
        # Once MPI_T has written one of HAN's variables, even its old value beats the file.
        tried.sort(key=lambda each: bool(each[1].cvars))
        if not (counted := count(shape, under, [call for _, call in tried], dict(startup))):
            return None
        for (rule, call), messages in zip(tried, counted, strict=True):
            sent[rule, call.size_bytes].append(messages)
    return list(dict.fromkeys(rule for (rule, _), (ran, meant) in sent.items() if ran != meant))


def counted_on(
    library: Library,
    site: AnySite,
    folder: Path,
    shape: Shape,
    plan: Plan,
    calls: Sequence[CountedCall],
    variables: Mapping[str, str],
) -> list[Messages] | None:
    """Count at a site, as a `Counter` does."""
    assert isinstance(site, Site)
    with exported(library, plan, folder) as scratch:
        launches = partial(
            site.launch, shape, variables, folder, scratch / ENV_SCRIPT, is_timed=False
        )
        try:
            return messages_of(launches, shape.ranks, site.thread_level, calls)
        except JobLost as error:
            next_step = "run tuner doctor, then the same command to resume"
            raise TunerError(f"counting messages failed ({error})", next_step) from error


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
            cvars |= installed.forcing(plan.choice(part, shape, whole_bytes)[1]).switched
    return CountedCall(candidate.collective, size_bytes, cvars)
