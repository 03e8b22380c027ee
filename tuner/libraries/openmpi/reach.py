"""Finding out which calls each rule really serves.

A file sees only a communicator's ranks, so rules can hide each other or reach other calls. Open MPI
also falls back on other algorithms, and ignores a file that it dislikes, without a word. So a call
under the export must send, between each pair of ranks, just what its candidate sends when forced.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.terms import ELEMENT_BYTES
from algorithms.openmpi.catalog import PARTS, algorithm_of, part_bytes
from algorithms.openmpi.fallbacks import unsuited_sizes
from benchmarks.evaluators.interface import JobLost
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.openmpi.messages import CountedCall, Messages, messages_of
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cluster.site import Site
from tuner.export.publish import exported
from tuner.libraries.openmpi.export import files_of
from tuner.library import ENV_SCRIPT, AnySite, Library
from tuner.plan import Note, Plan
from tuner.storage.records import OpenMpiSetup, Row, Setup
from tuning_json.openmpi.fences import choice_for
from tuning_json.openmpi.resolve import follow
from tuning_json.openmpi.rules import TunedChoice
from tuning_json.table import Rule

# Counts calls in one launch, under a plan's export and further variables. None if it cannot.
Counter = Callable[[Shape, Plan, Sequence[CountedCall], Mapping[str, str]], list[Messages] | None]
_Launch = tuple[Plan, tuple[tuple[str, str], ...]]
_LARGE_BYTES = 4096  # stands for the end of a rule that has none


def guarded(plan: Plan) -> tuple[Plan, list[Note]]:
    """Cut each rule down to the sizes that suit it on all its layouts, and note each cut."""
    parts = {rule: _suited_parts(rule) if rule in plan.in_files else [rule] for rule in plan.rules}
    notes = [_note_on(rule, left) for rule, left in parts.items() if left != [rule]]
    return Plan(tuple(part for left in parts.values() for part in left)), notes


def _suited_parts(rule: Rule) -> list[Rule]:
    parts = [rule]
    for nodes, ppn in product(range(rule.min_nodes, rule.max_nodes + 1), rule.ppns):
        for sizes in unsuited_sizes(rule.candidate, Shape(nodes, ppn)):
            parts = [piece for part in parts for piece in part.outside(sizes[0], sizes[-1])]
    return parts


def _note_on(rule: Rule, left: list[Rule]) -> Note:
    verdict = f"keeps only {' and '.join(part.sizes for part in left)}" if left else "is left out"
    return rule.collective, (
        f"the rule for {rule.candidate} on {rule.layouts} {verdict}, since Open MPI would run "
        "another algorithm for some datatypes or rank counts."
    )


def idle_rules(setup: Setup, openmpi: OpenMpiSetup, plan: Plan) -> list[Rule]:
    """Return the rules that another layout's rule hides, at any of their sizes."""
    files, has_han = files_of(setup, openmpi, plan), openmpi.installed.han_outranks_tuned

    def is_followed(rule: Rule, shape: Shape, size_bytes: int) -> bool:
        for component, file in files.items():
            wanted = choice_for(component, rule.candidate, shape, has_han)
            call = (rule.collective, shape.ranks, size_bytes)
            if wanted == TunedChoice() and (base := openmpi.base.files.get(component)):
                wanted = kept.choice if (kept := base.entry(*call)) else wanted
            entry = file.entry(*call)
            if wanted and wanted != (entry and entry.choice):
                return False
        return True

    ends = {end for rule in plan.in_files for end in (rule.min_bytes, rule.max_bytes)}
    return [
        rule
        for rule in plan.in_files
        if not all(
            is_followed(rule, shape, size_bytes)
            for shape in setup.layouts
            for size_bytes in ends
            if rule.covers(rule.collective, shape, size_bytes)
        )
    ]


def reaches(setup: Setup, openmpi: OpenMpiSetup, rule: Rule, row: Row) -> bool:
    """Tell whether a rule changes a row's call, a collective within it, or one of HAN's levels."""
    files, shape = files_of(setup, openmpi, Plan((rule,))), row.shape
    has_han, calls = openmpi.installed.han_outranks_tuned, [(row.collective, shape, row.size_bytes)]
    if has_han and COLLECTIVES[row.collective].size_key:
        levels = (Shape(shape.nodes), Shape(shape.ppn)) if min(shape.nodes, shape.ppn) > 1 else ()
        calls += [(rule.collective, level, row.size_bytes) for level in levels]
    before, after = (
        [step.candidate for call in calls for step in follow(each, has_han, call)]
        for each in (openmpi.base.files, files)
    )
    return before != after


def unfollowed(
    installed: InstalledOpenMpi, plan: Plan, shape: Shape, count: Counter
) -> list[Rule] | None:
    """Return a layout's rules that do not run at both their ends, or None if counting fails."""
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
    """Count the messages of these calls at a site, as a `Counter` does."""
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
    """Return a rule's first and last size, in whole elements."""
    if rule.is_for_every_size:
        return [ELEMENT_BYTES, _LARGE_BYTES]
    first, last = -(-rule.min_bytes // ELEMENT_BYTES), rule.max_bytes // ELEMENT_BYTES
    return sorted({first * ELEMENT_BYTES, last * ELEMENT_BYTES}) if first <= last else []


def _forced(
    installed: InstalledOpenMpi, plan: Plan, candidate: Candidate, shape: Shape, size_bytes: int
) -> CountedCall:
    """Return a call that forces a candidate and, if no files can apply, the collectives in it."""
    cvars, algorithm = dict(installed.forcing(candidate).switched), algorithm_of(candidate)
    if algorithm and not installed.forcing_beats_files:
        for part in set(algorithm.calls) & set(PARTS):
            inner_bytes = part_bytes(candidate.collective, part, shape.ranks, size_bytes)
            cvars |= installed.forcing(plan.choice(part, shape, inner_bytes)[1]).switched
    return CountedCall(candidate.collective, size_bytes, cvars)
