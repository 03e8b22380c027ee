"""The traps in a rules file that Open MPI does read."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from algorithms.mpich.terms import format_version
from algorithms.openmpi.catalog import (
    FANOUT,
    HAN_COLLECTIVES,
    SEGSIZE,
    SUPPORTED_VERSIONS,
    TUNED,
    algorithm_of,
)
from algorithms.openmpi.faults import (
    ONLY_FOR_TWO_RANKS,
    REORDERS,
    SIZED_BY_IGNORED_ARGUMENTS,
    fault_of,
)
from tuning_json.findings import Finding, Severity
from tuning_json.openmpi.rules import (
    GLOBAL,
    Block,
    Component,
    Entry,
    HanChoice,
    RulesFile,
    Section,
    TunedChoice,
)
from tuning_json.openmpi.syntax import parse

_Trap = tuple[Severity, str, str, str]  # its problem, consequence and fix
_ERROR, _WARNING = Severity.ERROR, Severity.WARNING
_SIZED_BY_DATATYPE = ("scan", "exscan")


def promises_in(text: str) -> set[str]:
    """Return the `--assume-` flags in a file's comments, which promise how programs behave."""
    return set(re.findall(r"(?m)^#.*?(--assume-[a-z-]+)", text))


def lint(text: str, component: Component) -> list[Finding]:
    rules, findings = parse(text, component)
    if rules:
        findings += _in_file(rules, promises_in(text))
    return sorted(findings, key=lambda finding: finding.line)


def _in_file(rules: RulesFile, promises: set[str]) -> Iterator[Finding]:
    for section in rules.sections:
        path: tuple[str, ...] = (section.collective,)
        yield from _found(path, section.line, _in_section(rules, section))
        for block, after in zip_longest(section.blocks, section.blocks[1:]):
            path = (section.collective, f"from {block.from_ranks} ranks")
            yield from _found(path, block.line, _in_block(rules, section, block, after))
            for entry in block.entries:
                traps = _in_entry(section, entry, _ranks_reached(section, block, after), promises)
                yield from _found((*path, f"from {entry.from_bytes} bytes"), entry.line, traps)


def _found(path: tuple[str, ...], line: int, traps: Iterator[_Trap]) -> Iterator[Finding]:
    return (Finding(severity, path, line, *texts) for severity, *texts in traps)


def _ranks_reached(section: Section, block: Block, after: Block | None) -> range:
    first = 2 if block is section.blocks[0] else max(2, block.from_ranks)
    return range(first, after.from_ranks if after else 1 << 31)


def _in_section(rules: RulesFile, section: Section) -> Iterator[_Trap]:
    name = section.collective
    if rules.section(name, section.level) is not section:
        yield _ERROR, f"{name} comes again later", "these rules are ignored", "merge the two"
    known = TUNED if rules.component is Component.TUNED else (*HAN_COLLECTIVES, "allgatherv")
    if name not in known:
        problem = f"{rules.component} has no {name}"
        yield _ERROR, problem, "these rules are ignored", "remove them, or correct the id"


def _in_block(
    rules: RulesFile, section: Section, block: Block, after: Block | None
) -> Iterator[_Trap]:
    name, entries = section.collective, block.entries
    if after and after.from_ranks <= block.from_ranks:
        yield _disorder("communicator", block.from_ranks, after.from_ranks)
    for first, second in pairwise(entry.from_bytes for entry in entries):
        if second <= first:
            yield _disorder("message", first, second)
    choices = {entry.choice.candidate(name) for entry in entries}
    is_fence = choices <= {rules.untouched(section.level).candidate(name)}
    if block is section.blocks[0] and block.from_ranks > 2 and not is_fence:
        problem, effect = "it is the first communicator size", "it also covers all smaller ones"
        yield _WARNING, problem, effect, "put '1 1' and '0 0 0 0' before it"
    if len(choices) > 1 and rules.component is Component.TUNED:
        yield from _in_thresholds(name, entries)


def _disorder(kind: str, first: int, second: int) -> _Trap:
    problem = f"the {kind} size {second} follows {first}"
    return _ERROR, problem, "some rules are never reached", "list each once, in rising order"


def _in_thresholds(collective: str, entries: Sequence[Entry]) -> Iterator[_Trap]:
    problem, fix = f"{collective} changes its algorithm by size", "keep one rule, for 0 bytes"
    if collective in SIZED_BY_IGNORED_ARGUMENTS:
        effect = "ranks that pass 0 for a count that MPI ignores can hang or get wrong data"
        yield _ERROR, problem, effect, fix
    elif collective in _SIZED_BY_DATATYPE:
        yield _WARNING, problem, "the datatype's size times the ranks chooses, not the count", fix
    elif collective in TUNED and not TUNED[collective].has_size:
        yield _WARNING, problem, f"only the rule for {entries[0].from_bytes} bytes is used", fix


def _in_entry(section: Section, entry: Entry, ranks: range, promises: set[str]) -> Iterator[_Trap]:
    choice = entry.choice
    if isinstance(choice, HanChoice):
        if choice.component == Component.HAN and section.level != GLOBAL:
            yield _ERROR, f"han is chosen at {section.level}", "the rule is ignored", "name tuned"
    elif choice.number and section.collective in TUNED and ranks:
        yield from _in_choice(section.collective, choice, ranks, promises)


def _in_choice(
    collective: str, choice: TunedChoice, ranks: range, promises: set[str]
) -> Iterator[_Trap]:
    candidate = choice.candidate(collective)
    if not (algorithm := algorithm_of(candidate)):
        problem = f"{collective} has no algorithm {choice.number}"
        fix = f"its ids end at {len(TUNED[collective].algorithms)}"
        yield _ERROR, problem, "the call fails with MPI_ERR_ARG", fix
        return
    name = f"{collective} {choice.number} ({candidate})"
    if algorithm.since > SUPPORTED_VERSIONS[0]:
        problem = f"{name} came with Open MPI {format_version(algorithm.since)}"
        yield _WARNING, problem, "earlier ones fail with MPI_ERR_ARG", "keep the file from them"
    if algorithm.name == ONLY_FOR_TWO_RANKS and ranks != range(2, 3):
        problem, effect = f"{name} reaches more than 2 ranks", "the call fails"
        yield _ERROR, problem, effect, "add rules for 3 ranks"
    if (fault := fault_of(candidate)) and fault.unless.value not in promises:
        # Open MPI's own choices count elements too, so few programs can be at risk of that.
        severity = _ERROR if fault is REORDERS else _WARNING
        leak = ", also in allreduce and reduce-scatters" * (collective == "reduce")
        fix = f"choose another, or add the line '# {fault.unless.value}' if no program does that"
        yield severity, f"{name} is not right for every call", fault.effect + leak, fix
    for field, value in ((SEGSIZE, choice.segsize), (FANOUT, choice.fanout)):
        if value and field not in algorithm.parameters:
            yield _WARNING, f"{name} takes no {field}", f"{value} has no effect", "write 0"
