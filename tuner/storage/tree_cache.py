"""The trees of a run, in memory and in its folder, with the rules that use them."""

import base64
import hashlib
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import orjson

from algorithms.mpich.catalog import runs_among_leaders
from algorithms.trees import Tree, TreeKey, build_tree, essential_key, tree_key
from topology.errors import TunerError
from topology.files import read_text, write_whole
from topology.model import Network, Node
from topology.placement import Placement, Shape
from tuner.storage.records import TreeAddress, TreeEntry
from tuner.storage.schema import codec_of
from tuning_json.table import Rule

FOLDER_NAME = "trees"
VERSION = 1
_RANKS_IN_MEMORY = 2_000_000  # over all trees; about 200 MB

T = TypeVar("T")
_NodeRows = list[tuple[str, int, int]]
_RulesByTree = dict[str, list[Rule]]


@dataclass(frozen=True)
class CachedTree:
    id: str
    key: TreeKey
    placement: Placement
    leaders_only: bool
    tree: Tree


class TreeCache:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / FOLDER_NAME
        self._trees: OrderedDict[TreeAddress, Tree] = OrderedDict()
        self._ranks_held = 0
        self._nodes_ids: dict[tuple[Node, ...], str] = {}
        self._latest_nodes: tuple[tuple[Node, ...], str] = ((), "")

    def get(self, key: TreeKey, placement: Placement, leaders_only: bool = False) -> Tree:
        """Return what `build_tree` would. A missing or damaged entry is built and saved."""
        address = self._address(key, placement, leaders_only)
        if address not in self._trees:
            self._trees[address] = self._load_or_build(address, placement)
            self._ranks_held += self._trees[address].ranks
        self._trees.move_to_end(address)
        tree = self._trees[address]
        while self._ranks_held > max(_RANKS_IN_MEMORY, tree.ranks):
            self._ranks_held -= self._trees.popitem(last=False)[1].ranks
        return tree

    def note_rules(self, rules: Sequence[Rule], placement_of: Callable[[Shape], Placement]) -> None:
        """Replace the rules noted before.

        A rule's trees are those of the cached shapes that it covers, or else of its smallest.
        """
        cached = {entry.address.shape for entry in self._entries()}
        users: _RulesByTree = {}
        for rule in rules:
            if not (key := tree_key(rule.candidate)):
                continue
            leaders_only = runs_among_leaders(rule.candidate)
            for shape in [*filter(rule.covers_shape, cached)] or [Shape(rule.min_nodes, rule.ppn)]:
                placement = placement_of(shape)
                self.get(key, placement, leaders_only)
                tree_id = _id_of(self._address(key, placement, leaders_only))
                users.setdefault(tree_id, []).append(rule)
        self._write("rules", _RulesByTree, users)

    def note_network(self, network: Network) -> None:
        self._write("network", Network, network)

    def rules_by_tree(self) -> dict[str, list[Rule]]:
        return self._read("rules", _RulesByTree) or {}

    def network(self) -> Network | None:
        return self._read("network", Network)

    def ids(self) -> list[str]:
        """Return the id of every entry, damaged or not."""
        return sorted(path.stem.removeprefix("tree-") for path in self.folder.glob("tree-*.json"))

    def find(self, tree_id: str) -> CachedTree | None:
        """Return the entry with this id, or None if it is missing or damaged."""
        entry = self._read(f"tree-{tree_id}", TreeEntry)
        if not entry or _id_of(entry.address) != tree_id:
            return None
        address = entry.address
        nodes, tree = self._read_nodes(address.nodes_id), _unpack(entry)
        if not nodes or not tree:
            return None
        placement = Placement(nodes, address.shape.ppn)
        return CachedTree(tree_id, address.key, placement, address.leaders_only, tree)

    def _entries(self) -> Iterator[TreeEntry]:
        return filter(None, (self._read(f"tree-{tree_id}", TreeEntry) for tree_id in self.ids()))

    def _address(self, key: TreeKey, placement: Placement, leaders_only: bool) -> TreeAddress:
        # Hashing thousands of nodes would cost more than the rest of a hit.
        if placement.nodes is not self._latest_nodes[0]:
            self._latest_nodes = placement.nodes, self._save_nodes(placement.nodes)
        return TreeAddress(
            essential_key(key, placement, leaders_only),
            self._latest_nodes[1],
            placement.shape,
            leaders_only and placement.ppn > 1,
        )

    def _load_or_build(self, address: TreeAddress, placement: Placement) -> Tree:
        name = f"tree-{_id_of(address)}"
        entry = self._read(name, TreeEntry)
        if entry and entry.address == address and (tree := _unpack(entry)):
            return tree
        tree = build_tree(address.key, placement, address.leaders_only)
        with suppress(TunerError):  # a folder that cannot be written only costs time
            self._write(name, TreeEntry, TreeEntry(address, _pack(tree)), durable=False)
        return tree

    def _save_nodes(self, nodes: tuple[Node, ...]) -> str:
        if nodes not in self._nodes_ids:
            rows = [(node.name, node.group, node.switch) for node in nodes]
            nodes_id = self._nodes_ids[nodes] = _nodes_id(rows)
            if not self._read_nodes(nodes_id):
                with suppress(TunerError):
                    self._write(f"nodes-{nodes_id}", _NodeRows, rows)
        return self._nodes_ids[nodes]

    def _read_nodes(self, nodes_id: str) -> tuple[Node, ...] | None:
        rows = self._read(f"nodes-{nodes_id}", _NodeRows)
        return tuple(Node(*row) for row in rows) if rows and _nodes_id(rows) == nodes_id else None

    def _write(self, name: str, kind: type[T], value: T, durable: bool = True) -> None:
        content = {"version": VERSION, "value": codec_of(kind).encode(value)}
        write_whole(self.folder / f"{name}.json", orjson.dumps(content).decode() + "\n", durable)

    def _read(self, name: str, kind: type[T]) -> T | None:
        """Return a file's value, or None if it is missing, damaged or of another version."""
        with suppress(TunerError, ValueError, TypeError, KeyError):
            content = orjson.loads(read_text(self.folder / f"{name}.json"))
            if content["version"] == VERSION:
                value: T = codec_of(kind).decode(content["value"])
                return value
        return None


def _id_of(address: TreeAddress) -> str:
    text = f"{address.key} {address.nodes_id} {address.shape} {address.leaders_only}"
    return _digest(text.encode(), 8)


def _digest(content: bytes, digits: int) -> str:
    return hashlib.sha256(content).hexdigest()[:digits]


def _nodes_id(rows: _NodeRows) -> str:
    return _digest(orjson.dumps(rows), 16)


def _pack(tree: Tree) -> str:
    # All parents, then all children: the runs of equal parents compress well.
    columns = np.fromiter(chain.from_iterable(tree.edges()), dtype="<u4").reshape(-1, 2).T
    return base64.b64encode(zlib.compress(columns.tobytes(), level=1)).decode()


def _unpack(entry: TreeEntry) -> Tree | None:
    shape = entry.address.shape
    ranks = shape.nodes if entry.address.leaders_only else shape.ranks
    with suppress(zlib.error, ValueError, IndexError):
        numbers = np.frombuffer(zlib.decompress(base64.b64decode(entry.edges)), dtype="<u4")
        return Tree.from_edges(ranks, zip(*numbers.reshape(2, ranks - 1).tolist(), strict=True))
    return None
