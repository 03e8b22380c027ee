"""Read the colltree<rank>.json files that MPIR_CVAR_COLL_TREE_DUMP=1 makes each rank write."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from algorithms.trees import Tree
from topology.errors import TunerError
from topology.files import read_text

_FILE_NAME = re.compile(r"colltree(0|[1-9][0-9]*)\.json")
_MAX_DUMP_BYTES = 16 << 20
_DUMP_AGAIN = "dump one collective on one communicator into an empty folder"


@dataclass(frozen=True)
class _Dump:
    rank: int
    nranks: int
    parent: int
    children: tuple[int, ...]


_DUMP = TypeAdapter(_Dump)


def read_dumps(folder: Path) -> Tree:
    """Return the tree as the ranks wrote it, which need not be a sound one."""
    names = (_FILE_NAME.fullmatch(path.name) for path in folder.glob("colltree*.json"))
    dumps = {int(name[1]): _read(folder / name[0]) for name in names if name}
    if not dumps:
        raise TunerError(
            f"{folder} holds no colltree<rank>.json; run the program there with "
            "MPIR_CVAR_COLL_TREE_DUMP=1 and a tree algorithm (a k-ary bcast dumps nothing)"
        )
    ranks = dumps[min(dumps)].nranks
    for rank, dump in sorted(dumps.items()):
        if (dump.rank, dump.nranks) != (rank, ranks) or rank >= ranks:
            raise TunerError(
                f"{folder / f'colltree{rank}.json'} is of rank {dump.rank} of {dump.nranks}, "
                f"not of rank {rank} of {ranks}; {_DUMP_AGAIN}"
            )
    if len(dumps) < ranks:
        absent = next(rank for rank in range(ranks) if rank not in dumps)
        raise TunerError(
            f"{folder} lacks colltree{absent}.json; gather the dumps of all {ranks} ranks there"
        )
    in_order = [dumps[rank] for rank in range(ranks)]
    return Tree(tuple(dump.parent for dump in in_order), tuple(dump.children for dump in in_order))


def differing_ranks(tree: Tree, other: Tree) -> list[int]:
    """Return the ranks whose parent, children or send order differ in two trees of one size."""
    return [
        rank
        for rank in range(tree.ranks)
        if (tree.parent[rank], tree.children[rank]) != (other.parent[rank], other.children[rank])
    ]


def _read(path: Path) -> _Dump:
    try:
        return _DUMP.validate_json(read_text(path, _MAX_DUMP_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise TunerError(f"{path} is not a tree dump ({cause}); {_DUMP_AGAIN}") from error
