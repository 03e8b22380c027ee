"""Slurm's topology.yaml, which holds several named topologies."""

from collections.abc import Collection
from dataclasses import replace

import yaml

from topology.errors import TunerError, suggest
from topology.model import Topology
from topology.switch_tree import Switch, fold_blocks, fold_tree

MAX_DEPTH = 32
MAX_ITEMS = 300_000

# Resolves no tags, so that `010` and `no` stay the names they are.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_KINDS = ("tree", "block", "ring", "torus3d", "flat")
_KEYS = ("topology", "cluster_default", "enable_one_node_select", *_KINDS)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_Fields = dict[str, yaml.Node]


def parse_slurm_yaml(text: str) -> Topology:
    """Return the cluster's default topology, or else the first one that names nodes."""
    entries = [_entry(node) for node in _items(_compose(text))]
    entries.sort(key=lambda fields: not _is_true(fields.get("cluster_default")))
    chosen = next((fields for fields in entries if "flat" not in fields), None)
    if not chosen:
        raise TunerError("a flat topology names no nodes; measure it with tuner topology probe")
    topology = _fold(chosen)
    if len(entries) == 1:
        return topology
    is_default = _is_true(chosen.get("cluster_default"))
    which = "the cluster's default" if is_default else "the first that names nodes"
    note = f"Of {len(entries)} topologies, read '{_text(chosen['topology'])}', {which}."
    return replace(topology, notes=(note, *topology.notes))


def _compose(text: str) -> yaml.Node | None:
    try:
        # Checked as a stream first: the composer recurses, and overflows the stack on deep input.
        depth = 0
        for count, event in enumerate(yaml.parse(text, _LOADER)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent):
                raise _error(event, "aliases are not read; write the value out")
            if depth > MAX_DEPTH:
                raise _error(event, f"nested deeper than the limit of {MAX_DEPTH}")
            if count > MAX_ITEMS:
                raise _error(event, f"more keys and values than the limit of {MAX_ITEMS:,}")
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TunerError(
            f"line {line}: not valid YAML ({error.problem}); indent with spaces, and quote a "
            "host list inside [ ] or { }"
        ) from error
    except yaml.YAMLError as error:
        raise TunerError("it holds control characters; save it as plain text") from error
    return root


def _entry(node: yaml.Node) -> _Fields:
    fields = _fields(node, _KEYS, required="topology")
    if isinstance(fields.get("flat"), yaml.ScalarNode) and not _is_true(fields["flat"]):
        del fields["flat"]
    if sum(kind in fields for kind in _KINDS) != 1:
        raise _error(node, f"a topology needs exactly one of {', '.join(_KINDS)}")
    return fields


def _fold(entry: _Fields) -> Topology:
    if "tree" in entry:
        tree = _fields(entry["tree"], ("switches",), required="switches")
        return fold_tree(_switches(tree["switches"], "switch", "children"))
    if "block" in entry:
        block = _fields(entry["block"], ("blocks", "block_sizes"), required="blocks")
        sizes = [_size(size) for size in _items(block.get("block_sizes"))]
        return fold_blocks(_switches(block["blocks"], "block"), sizes)
    if "ring" in entry:
        ring = _fields(entry["ring"], ("rings",), required="rings")
        return fold_blocks(_switches(ring["rings"], "ring"), kind="ring")
    torus = _fields(entry["torus3d"], ("toruses",), required="toruses")
    toruses = _switches(torus["toruses"], "name", "dims", "regions", "placements")
    return fold_blocks(toruses, kind="torus")


def _switches(listing: yaml.Node, name_key: str, *other_keys: str) -> list[Switch]:
    switches = []
    for node in _items(listing):
        fields = _fields(node, (name_key, "nodes", *other_keys), required=name_key)
        regions = (
            _fields(region, ("anchor", "dims", "nodes"), required="nodes")
            for region in _items(fields.get("regions"))
        )
        nodes = ",".join(_host_list(part.get("nodes")) for part in (fields, *regions))
        children = _host_list(fields.get("children"))
        switches.append(Switch(_text(fields[name_key]), _line(node), nodes, children))
    return switches


def _fields(node: yaml.Node, keys: Collection[str], required: str) -> _Fields:
    fields: _Fields = {}
    for key_node, value in node.value if isinstance(node, yaml.MappingNode) else ():
        key = _text(key_node).lower()[:80]
        if key not in keys:
            raise _error(key_node, f"unknown key '{key}'; {suggest(key, keys)}")
        if key in fields:
            raise _error(key_node, f"'{key}' is given twice; is a '-' missing before it?")
        fields[key] = value
    if required not in fields:
        raise _error(node, f"expected '{required}:' here")
    return fields


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    """Return a list's items. A lone value counts as a list of one."""
    if node is None or (isinstance(node, yaml.ScalarNode) and node.value in ("", "null", "~")):
        return []
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


def _host_list(node: yaml.Node | None) -> str:
    return ",".join(map(_text, _items(node)))


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _error(node, "expected a name or a number here")
    return str(node.value)


def _size(node: yaml.Node) -> int:
    if not (_text(node).isdecimal() and len(node.value) < 10):
        raise _error(node, f"'{node.value:.40}' is not a block size; write a number of nodes")
    return int(node.value)


def _is_true(node: yaml.Node | None) -> bool:
    if node is None:
        return False
    if _text(node).lower() not in _TRUTHS:
        raise _error(node, f"expected true or false, not '{node.value:.40}'")
    return _TRUTHS[node.value.lower()]


def _line(item: yaml.Node | yaml.Event) -> int:
    return item.start_mark.line + 1 if item.start_mark else 1


def _error(item: yaml.Node | yaml.Event, problem: str) -> TunerError:
    return TunerError(f"line {_line(item)}: {problem}")
