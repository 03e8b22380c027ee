"""Finding what makes MPICH abort, return wrong results or silently ignore part of a tuning file."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.faults import (
    GPU_LIBRARY,
    HARMLESS_WHEN_EMPTY,
    KNOMIAL_IF_NON_COMMUTATIVE,
    SIZED_BY_EACH_RANK,
)
from algorithms.mpich.leaf_kinds import LeafKind, Needs
from algorithms.mpich.terms import Version, format_version
from topology.files import read_as_saved
from tuning_json.findings import ABORTS_AT_START, Finding, error, warning
from tuning_json.mpich.builtin import PAGE_BYTES, Layer, layer_of
from tuning_json.mpich.calls import ALL_COLLECTIVES, WITHOUT_INTER, CommKind, Fact, Operation
from tuning_json.mpich.conditions import DEFINED_FOR, THRESHOLD_KEY, atoi, condition
from tuning_json.mpich.leaves import Leaf, guard, handover, kinds_of, known_faults, leaf_prefix
from tuning_json.mpich.loading import form_findings
from tuning_json.mpich.regions import EVERY_VALUE, Region
from tuning_json.mpich.selection_tree import (
    LEAF_PREFIXES,
    Branch,
    Node,
    build,
    divide,
    leaf_entry,
    outcomes,
)
from tuning_json.mpich.syntax import MAX_FILE_BYTES, Entry, NotJsonError, parse
from tuning_json.mpich.wording import describe

MAX_ABORTS = 100
_ABORTS = "MPICH aborts in the call"
_BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
_LARGEST_BUILT_IN_TYPE_BYTES = 32
_SCOPES = {"intra": (Needs.INTRA_COMM,), "inter": (Needs.INTER_COMM,), "allcomm": ()}

_Path = tuple[Entry, ...]


def lint(text: str, version: Version, layer: Layer | None = None) -> list[Finding]:
    """Return a text's findings, by line. Without `layer`, the leaves show which one it is for.

    Only errors that keep MPICH from loading the text end the check early, as none is worse.
    """
    layer = layer or layer_of(text)
    findings = list(_storage(text.encode()))
    try:
        entries = parse(text.removeprefix(_BYTE_ORDER_MARK))
    except NotJsonError as fault:
        place = (Entry("", fault.line, None),)
        problem = f"this is not JSON: {fault.cause}"
        return [*findings, error(place, problem, ABORTS_AT_START, "correct the syntax")]
    walk = _Walk(build(entries, version), layer, version)
    aborts = 0
    for finding in chain(form_findings(entries, layer, version), walk.findings()):
        findings.append(finding)
        aborts += finding.consequence == ABORTS_AT_START
        if aborts == MAX_ABORTS:
            problem = f"the check stopped after {MAX_ABORTS} errors that abort MPI_Init"
            findings.append(warning((), problem, "more may follow", "fix these and check again"))
            break
    return sorted(findings, key=lambda finding: finding.line)


def lint_file(path: Path, version: Version) -> tuple[Layer, list[Finding]]:
    """Return a file's layer and findings, including those about its stored bytes."""
    text = read_as_saved(path, MAX_FILE_BYTES)
    return layer_of(text), lint(text, version)


def new_errors(text: str, base_text: str, version: Version) -> list[Finding]:
    """Return the errors of a grafted tree that its base did not have."""
    errors = [finding for finding in lint(text, version) if finding.is_error]
    inherited = set(map(_fault, lint(base_text, version))) if errors else set()
    return [finding for finding in errors if _fault(finding) not in inherited]


def _fault(finding: Finding) -> tuple[str, ...]:
    """Name a fault by its collective, leaf and effect. A graft rewrites the conditions between."""
    keys = (key.replace(" ", "") for key in finding.path)
    lasting = (key for key in keys if key.startswith(("collective=", *LEAF_PREFIXES)))
    return (*lasting, finding.consequence)


def _storage(stored: bytes) -> Iterator[Finding]:
    if stored.startswith(_BYTE_ORDER_MARK.encode()):
        fix = "save it as UTF-8 without one"
        yield error((), "the file starts with a byte-order mark", ABORTS_AT_START, fix)
    if stored and len(stored) % PAGE_BYTES == 0:
        problem = f"the file's length is a multiple of the page size, {PAGE_BYTES} bytes"
        yield error((), problem, "MPICH reads past its end and can crash", "add a blank line")


class _Walk:
    """A walk that follows every call through a tree at once."""

    def __init__(self, tree: Node, layer: Layer, version: Version) -> None:
        self._tree = tree
        self._layer = layer
        self._version = version
        self._kinds = kinds_of(layer, version)
        self._intra = condition("comm_type=intra", version)

    def findings(self) -> Iterator[Finding]:
        return self._node(self._tree, Region(self._version, EVERY_VALUE), ())

    def _node(self, node: Node, region: Region, path: _Path) -> Iterator[Finding]:
        if isinstance(node, Leaf):
            if path and node.name in self._kinds:
                yield from self._leaf(node, region, path)
            return
        taken, rest = divide(node, region)
        reached = {id(branch) for branch, _ in taken}
        for branch in node:
            if id(branch) not in reached and not _passes_on(node):
                yield from _never_taken(branch, region, _below(path, branch))
            if branch.condition.fact is None:
                break  # keys after a catch-all are a fault of form
        for branch, inside in taken:
            here = _below(path, branch)
            yield from _misread(branch, region, here)
            yield from _parts_the_ranks(branch, region, here)
            yield from self._node(branch.then, inside, here)
        if rest and node and node[-1].condition.may_end_a_level:
            yield from self._unmatched(node, rest, path)

    def _unmatched(self, level: tuple[Branch, ...], rest: Region, path: _Path) -> Iterator[Finding]:
        collectives = [name for name in ALL_COLLECTIVES if name in rest.values[Fact.COLLECTIVE]]
        if level[-1].condition.fact is Fact.COLLECTIVE:
            yield from self._missing(collectives, path)
        elif len(collectives) > 1:
            fix = "put the collective= keys at the top"
            yield error(path, "some communicators reach no collective", "MPICH aborts", fix)
        elif self._layer is Layer.MPIR and (calls := self._possible(rest)):
            problem = f"no key matches some calls ({describe(calls)}), and there is no way back"
            fix = f"add the catch-all '{level[-1].condition.subject}=any' at the end"
            yield error(path, problem, _ABORTS, fix)

    def _missing(self, collectives: list[str], path: _Path) -> Iterator[Finding]:
        offered = {kind.collective for kind in self._kinds.values()}
        if not (names := [name for name in collectives if name in offered]):
            return
        problem = f"collectives are missing: {', '.join(names)}"
        fix = "a file replaces MPICH's whole tree, so start from one that tuner export wrote"
        if self._layer is Layer.MPIR:
            yield error(path, problem, "MPICH aborts in the first call of each", fix)
        else:
            yield warning(path, problem, "they skip this layer and may be slower", fix)

    def _possible(self, region: Region) -> Region | None:
        """Keep the calls that MPI allows: some collectives have no inter-communicator form."""
        if set(region.values[Fact.COLLECTIVE]) <= set(WITHOUT_INTER):
            return region.where(self._intra)
        return region

    def _leaf(self, leaf: Leaf, region: Region, path: _Path) -> Iterator[Finding]:
        kind, calls = self._kinds[leaf.name], self._possible(region)
        entry = leaf_entry(path[-1].children or ())
        if not calls or not entry or len(calls.values[Fact.COLLECTIVE]) > 1:
            return
        path = (*path, entry)
        if kind.collective not in calls.values[Fact.COLLECTIVE]:
            fix = f"name an {leaf_prefix(self._layer)} leaf of this collective"
            yield error(path, f"this leaf belongs to {kind.collective}", _ABORTS, fix)
            return
        yield from _narrow_tree(leaf, calls, path)
        if leaf.name == GPU_LIBRARY:
            problem = "ccl sends what the GPU library cannot take back to this same leaf"
            fix = "force it with MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=ccl instead"
            yield error(path, problem, "a call on host memory overflows the stack", fix)
        tuned = COLLECTIVES.get(kind.collective)
        delegate = tuned.hands_over_to if tuned and leaf.name == handover(tuned.name) else None
        if delegate and self._hands_a_lone_leader_to_a_tree(calls, delegate):
            problem = f"on one node, this hands a single rank to {delegate}'s tree"
            yield error(path, problem, _ABORTS, "put it in a catch-all after 'comm_size<=1'")
        yield from self._preconditions(kind, calls, path)
        # No fault shows without data, and MPICH's own tree relies on that.
        is_ordered = set(calls.values[Fact.OPERATION]) == {Operation.NON_COMMUTATIVE}
        for fault in known_faults(kind, leaf, self._version) if calls.span(Fact.BYTES)[-1] else ():
            if fault.is_usual_if_ordered and is_ordered:
                continue
            problem = f"{leaf.name} has a known fault in MPICH {format_version(self._version)}"
            finding = warning if fault.is_latent or fault.unless else error
            unless = f", unless {fault.unless.value} holds" if fault.unless else ""
            yield finding(path, problem, fault.effect, f"choose another algorithm{unless}")

    def _hands_a_lone_leader_to_a_tree(self, calls: Region, delegate: str) -> bool:
        leaders = frozenset(calls.values[Fact.COMM]) & {CommKind.LEADERS}
        lone = calls.with_values(Fact.COMM, leaders)
        lone = lone and lone.where(condition("comm_size<=1", self._version))
        handed = lone and lone.with_values(Fact.COLLECTIVE, frozenset({delegate}))
        reached = outcomes(self._tree, handed) if handed else ()
        return any(leaf and "_tsp_" in leaf.name for leaf, _ in reached)

    def _preconditions(self, kind: LeafKind, calls: Region, path: _Path) -> Iterator[Finding]:
        for need in (*_SCOPES[kind.scope], *kind.needs):
            test, holds = guard(need, self._version)
            among = calls.where(self._intra) if need in kind.needs else calls
            failing = among and among.where(test, not holds)
            if failing and not _is_safe(kind, need, failing):
                place = "below" if holds else "in a catch-all after"
                problem = f"{kind.json_name} needs {need.description}, but other calls reach it"
                if need is Needs.COUNT_AT_LEAST_POW2:
                    problem += f" from {_first_too_many_ranks(failing):,} ranks up"
                consequence = "those calls return wrong results or abort"
                yield error(path, problem, consequence, f"put it {place} '{need.key}'")


def _passes_on(level: tuple[Branch, ...]) -> bool:
    """Tell whether this is a key that cannot match, the only way to choose nothing at a layer."""
    return [branch.condition.key for branch in level] == ["comm_type=inter"]


def _narrow_tree(leaf: Leaf, calls: Region, path: _Path) -> Iterator[Finding]:
    """Find k=1 in a tree that is knomial, or that becomes so for some operation."""
    params = dict(leaf.params)
    ordered = Operation.NON_COMMUTATIVE in calls.values[Fact.OPERATION]
    knomial = params.get("tree_type", "kary") != "kary"
    if params.get("k") == 1 and (knomial or (ordered and leaf.name == KNOMIAL_IF_NON_COMMUTATIVE)):
        fix = "raise k, or keep to kary and to is_commutative=yes"
        yield error(path, "k=1 is too small for a knomial tree", _ABORTS, fix)


def _is_safe(kind: LeafKind, need: Needs, failing: Region) -> bool:
    """Tell whether the tests of size above a leaf already ensure its precondition."""
    if need is Needs.COUNT_AT_LEAST_POW2:
        return _first_too_many_ranks(failing) not in failing.span(Fact.RANKS)
    return (kind.json_name, need) == HARMLESS_WHEN_EMPTY and failing.span(Fact.BYTES)[-1] == 0


def _first_too_many_ranks(calls: Region) -> int:
    """Return the fewest ranks whose power of two exceeds the smallest count among these calls."""
    by_size = -(-calls.span(Fact.BYTES)[0] // _LARGEST_BUILT_IN_TYPE_BYTES)
    count = max(calls.span(Fact.COUNT)[0], by_size)
    return max(calls.span(Fact.RANKS)[0], 1 << count.bit_length())


def _never_taken(branch: Branch, region: Region, path: _Path) -> Iterator[Finding]:
    consequence = "MPICH silently ignores all that it holds"
    if branch.condition.fact is None:
        return  # a spare catch-all is good practice, and MPICH demands some
    if not region.where(branch.condition):
        if branch.condition.key.endswith("=no") and branch.condition.fact is Fact.OPERATION:
            problem = "the keys above leave no such operation"
            yield warning(path, problem, "this branch is never taken", "remove it")
            return
        problem = "this rule can never match, as the keys above it exclude it"
        yield error(path, problem, consequence, "move it up, or remove it")
        return
    problem = "this rule can never match, as earlier keys take all its calls"
    fix = "the first match wins: list thresholds in rising order"
    if branch.condition.fact is Fact.COMM and CommKind.NODE in branch.condition.values:
        fix = "from MPICH 5.0 on, flat, node and node_roots all mean 'not parent'; keep one"
    yield error(path, problem, consequence, fix)


def _misread(branch: Branch, region: Region, path: _Path) -> Iterator[Finding]:
    subject = branch.condition.subject
    collectives = region.values[Fact.COLLECTIVE]
    if (
        branch.condition.fact
        and subject in DEFINED_FOR
        and not set(collectives) & set(DEFINED_FOR[subject])
    ):
        usable = [name for name, where in DEFINED_FOR.items() if set(collectives) & set(where)]
        fix = f"test only {', '.join(usable) or 'the communicator'} here"
        yield error(path, f"{subject} is not defined for this collective", _ABORTS, fix)
    written = THRESHOLD_KEY.fullmatch(path[-1].key)
    if written and written[0].startswith("comm_size") and written[2] == "<":
        limit = atoi(written[3])
        if limit in branch.condition.values:
            problem = "comm_size< comes after a condition on the call"
            consequence = f"MPICH reads it as comm_size<={limit}"
            yield warning(path, problem, consequence, f"write comm_size<={limit - 1}")


def _parts_the_ranks(branch: Branch, region: Region, path: _Path) -> Iterator[Finding]:
    """Find a threshold on a size that the ranks of one call need not agree on."""
    test, collectives = branch.condition, region.values[Fact.COLLECTIVE]
    if test.fact not in (Fact.BYTES, Fact.TOTAL_BYTES) or len(collectives) > 1:
        return
    [name] = map(str, collectives)
    is_inter = set(region.values[Fact.COMM]) == {CommKind.INTER}  # MPICH's own tree splits those
    if is_inter or name not in DEFINED_FOR[test.subject] or not region.where(test, False):
        return
    consequence = "they can choose different algorithms, and the call hangs"
    if name.removeprefix("i") in SIZED_BY_EACH_RANK:
        problem = f"the ranks of one {name} can each find another {test.subject}"
        yield error(path, problem, consequence, "test only the communicator here")
    elif name.removeprefix("i") == "alltoall" and True in region.values[Fact.IN_PLACE]:
        problem = f"in place, {test.subject} comes from a send count that ranks may set freely"
        yield error(path, problem, consequence, f"put it below '{Needs.NOT_IN_PLACE.key}'")


def _below(path: _Path, branch: Branch) -> _Path:
    assert branch.source
    return (*path, branch.source)
