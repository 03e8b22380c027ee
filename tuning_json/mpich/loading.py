"""Loading a tuning file, and the faults that show in its keys, whichever calls reach them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from algorithms.mpich.faults import IREDUCE_RING
from algorithms.mpich.leaf_kinds import LeafKind
from algorithms.mpich.terms import (
    FILE_TREE_TYPES,
    INT_MAX,
    SUPPORTED_VERSIONS,
    TOPOLOGY_TREE_TYPES,
    WAVE_DEFAULTS,
    Version,
    format_version,
)
from topology.errors import TunerError, suggest
from tuning_json.findings import ABORTS_AT_START, Finding, error, shown, warning
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Fact
from tuning_json.mpich.conditions import (
    COMMUNICATOR_FACTS,
    THRESHOLD_KEY,
    THRESHOLDS,
    Condition,
    atoi,
    named_conditions,
    parse_condition,
)
from tuning_json.mpich.leaves import kinds_of, leaf_prefix, minimums_of
from tuning_json.mpich.selection_tree import LEAF_PREFIXES, Node, build, leaf_entry
from tuning_json.mpich.syntax import Entry, kept, parse

MPICH_MAX_DEPTH = 32  # its JSON parser's limit
_NAMED_VALUES = {"tree_type": FILE_TREE_TYPES, "ccl": ("auto", "nccl", "rccl")}

_Path = tuple[Entry, ...]


@lru_cache(maxsize=24)
def load_tree(text: str, layer: Layer, version: Version) -> Node:
    entries = parse(text)
    for finding in form_findings(entries, layer, version):
        if finding.consequence == ABORTS_AT_START:
            raise TunerError(str(finding))
    return build(entries, version)


def form_findings(entries: _Path, layer: Layer, version: Version) -> Iterator[Finding]:
    yield from _top(entries, (), version)
    yield from _level(entries, (), layer, version)


def _top(entries: _Path, path: _Path, version: Version) -> Iterator[Finding]:
    """Find keys outside any collective. Only tests of the communicator may stand above those."""
    among_collectives = False
    for entry in kept(entries):
        condition = parse_condition(entry.key, version)
        if entry.key.startswith("collective="):
            among_collectives = True
        elif condition and not among_collectives and condition.fact in (None, *COMMUNICATOR_FACTS):
            yield from _top(entry.children or (), (*path, entry), version)
        elif condition or entry.key.startswith(LEAF_PREFIXES):
            fix = "move it below a collective= key"
            yield error((*path, entry), "this key is outside any collective", ABORTS_AT_START, fix)


def _level(entries: _Path, path: _Path, layer: Layer, version: Version) -> Iterator[Finding]:
    if len(path) >= MPICH_MAX_DEPTH:
        problem = f"objects are nested more than {MPICH_MAX_DEPTH} deep"
        yield error(path, problem, ABORTS_AT_START, "list conditions side by side")
        return
    yield from _duplicates(entries, path)
    if leaf := leaf_entry(entries):
        yield from _leaf_level(entries, leaf, path, layer, version)
        return
    if not entries:
        fix = f"add an {leaf_prefix(layer)} key" if path else "start from tuner export's file"
        yield error(path, "this object is empty", ABORTS_AT_START, fix)
    level = kept(entries)
    for entry in level:
        here = (*path, entry)
        condition = parse_condition(entry.key, version)
        if not condition:
            fix = _nearest_key(entry.key, version)
            yield error(here, "MPICH does not know this key", ABORTS_AT_START, fix)
            continue
        yield from _condition(condition, here, is_last=entry is level[-1])
        if entry.children is None:
            yield _not_an_object(here)
        else:
            yield from _level(entry.children, here, layer, version)


def _condition(condition: Condition, path: _Path, is_last: bool) -> Iterator[Finding]:
    if condition.fact is None and not is_last:
        yield error(path, "keys follow this catch-all", ABORTS_AT_START, "move it to the end")
    if is_last and not condition.may_end_a_level:
        fix = f"add '{condition.otherwise().key}' after it"
        yield error(path, "no catch-all follows this condition", ABORTS_AT_START, fix)
    match = THRESHOLD_KEY.fullmatch(path[-1].key)
    if match and condition.fact is not Fact.SHORT:
        yield from _number(match[3], path)


def _number(text: str, path: _Path, minimum: int = -INT_MAX) -> Iterator[Finding]:
    misread = f"MPICH silently reads it as {atoi(text)}"
    if not re.fullmatch(r"[+-]?[0-9]+", text):
        fix = "write plain digits, without a unit"
        yield error(path, f"'{shown(text)}' is not a whole number", misread, fix)
    elif len(text.lstrip("+-0")) > len(str(INT_MAX)) or abs(float(text)) > INT_MAX:
        yield error(path, "the number overflows 31 bits", misread, f"write at most {INT_MAX}")
    elif atoi(text) < minimum:
        fix = f"write at least {minimum}"
        yield error(path, "the value is too small", "the call can crash or hang", fix)


def _duplicates(entries: _Path, path: _Path) -> Iterator[Finding]:
    lines: dict[str, int] = {}
    for entry in entries:
        if entry.spelling in lines:
            problem = f"this key is a duplicate of line {lines[entry.spelling]}"
            consequence = "MPICH silently ignores what the earlier one holds"
            yield error((*path, entry), problem, consequence, "merge the two")
        lines[entry.spelling] = entry.line


def _leaf_level(
    entries: _Path, leaf: Entry, path: _Path, layer: Layer, version: Version
) -> Iterator[Finding]:
    kinds = kinds_of(layer, version)
    for entry in kept(entries):
        here = (*path, entry)
        name = entry.key.removeprefix(leaf_prefix(layer))
        if not entry.key.startswith(LEAF_PREFIXES):
            fix = "put a parameter inside the leaf, or the leaf below a catch-all"
            yield error(here, "this key stands beside a leaf", ABORTS_AT_START, fix)
        elif name not in kinds:
            problem = f"MPICH {format_version(version)} has no such leaf in its {layer} tree"
            yield error(here, problem, ABORTS_AT_START, _nearest_leaf(entry.key, layer))
        elif entry.children is None:
            yield _not_an_object(here)
        elif entry is not leaf:
            consequence = "MPICH silently ignores this one"
            yield error(here, "another leaf follows at this level", consequence, "keep one")
        elif len(here) + bool(entry.children) >= MPICH_MAX_DEPTH:
            yield from _level((), (*here, *entry.children[:1]), layer, version)
        else:
            yield from _parameters(kinds[name], entry.children, here)


def _parameters(kind: LeafKind, entries: _Path, path: _Path) -> Iterator[Finding]:
    minimums = minimums_of(kind)
    given: dict[str, Entry] = {}
    for entry in entries:
        here = (*path, entry)
        name, equals, value = entry.key.partition("=")
        if name in kind.unread:
            continue
        if not equals or name not in minimums:
            problem = "this is not one of the leaf's parameters"
            fix = _nearest_parameter(name, minimums)
            yield error(here, problem, "MPICH silently ignores it", fix)
            continue
        if name in given:
            problem = f"{name} is a duplicate of line {given[name].line}"
            yield error(here, problem, "MPICH silently ignores one of them", "keep one")
        given[name] = entry
        if name in _NAMED_VALUES:
            yield from _named_value(name, value, here)
        else:
            yield from _number(value, here, minimums[name])
    absent = [name for name in minimums if name not in given]
    if plain := [name for name in absent if name not in WAVE_DEFAULTS]:
        consequence = "MPICH uses uninitialised memory and can crash"
        yield error(path, f"the leaf is missing {', '.join(plain)}", consequence, _add(plain[0]))
    if latencies := [name for name in absent if name in WAVE_DEFAULTS]:
        problem = f"the leaf is missing {', '.join(latencies)}"
        consequence = "a pinned topology_wave would use uninitialised latencies"
        yield warning(path, problem, consequence, _add(latencies[0]))
    if kind.unread:
        yield _unread(kind, path)


def _unread(kind: LeafKind, path: _Path) -> Finding:
    problem = f"MPICH never takes this algorithm's {' or '.join(kind.unread)} from a file"
    fix = "choose another algorithm"
    if kind.json_name == IREDUCE_RING:
        fix = "write the same ring as tsp_tree with tree_type=kary and k=1"
    if kind.unread == ("single_phase_recv",):
        return warning(path, problem, "either setting may run; both are right", fix)
    return error(path, problem, "it runs with uninitialised memory and can crash", fix)


def _named_value(name: str, value: str, path: _Path) -> Iterator[Finding]:
    if value in _NAMED_VALUES[name]:
        return
    problem, fix = f"'{shown(value)}' is not a {name}", _nearest(value, _NAMED_VALUES[name])
    if value in TOPOLOGY_TREE_TYPES:
        problem = f"a file cannot choose {value}"
        fix = "name kary here, and pin the tree with the collective's TREE_TYPE CVAR"
    instead = "a plain k-ary tree" if name == "tree_type" else "another algorithm"
    yield error(path, problem, f"MPICH silently runs {instead}", fix)


def _not_an_object(path: _Path) -> Finding:
    return error(path, "this key's value is not an object", ABORTS_AT_START, "write {...} there")


def _add(name: str) -> str:
    return f'add each as a key inside the leaf, like "{name}=...": {{}}'


def _nearest(word: str, valid: Iterable[str]) -> str:
    return _nearest_of(word[:100], tuple(valid))


@lru_cache
def _nearest_of(word: str, valid: tuple[str, ...]) -> str:
    same_letters = [name for name in valid if name.lower() == word.lower()]
    if same_letters:
        return f"letter case matters: write '{same_letters[0]}'"
    advice = suggest(word, valid)
    return advice if len(advice) < 200 else "see docs/selection.md for the valid keys"


def _nearest_key(key: str, version: Version) -> str:
    number = re.sub(r"\D", "", key)[:10] or "N"
    thresholds = [f"{s}{end}" for s in THRESHOLDS for end in (f"<={number}", "=any")]
    leaves = [prefix + key.partition("=")[2][:100] for prefix in LEAF_PREFIXES if "MPI" in key]
    return _nearest(key, [*named_conditions(version), *thresholds, *map(shown, leaves)])


def _nearest_leaf(key: str, layer: Layer) -> str:
    name = key.partition("=")[2]
    for version in SUPPORTED_VERSIONS:
        for other in Layer:
            if name in kinds_of(other, version) and key.startswith(leaf_prefix(other)):
                if other is not layer:
                    return f"move it to the file that MPIR_CVAR_{other.cvar} names"
                return f"choose another, or use MPICH {format_version(version)}"
    names = kinds_of(layer, SUPPORTED_VERSIONS[0])
    return _nearest(key, [leaf_prefix(layer) + known for known in names])


def _nearest_parameter(name: str, minimums: dict[str, int]) -> str:
    if name in minimums:
        return f'the value belongs in the key, like "{name}=...": {{}}'
    return _nearest(name, minimums) if minimums else "remove it"
