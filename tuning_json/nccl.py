"""The decision table as the CSV that NCCL's example tuner plugin and RCCL's own tuner read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from algorithms.candidate import Candidate
from algorithms.nccl import COLLECTIVES, Flavour, check_words, setting
from topology.placement import Shape
from tuning_json.table import Rule

FILE_NAME = "nccl-tuner.csv"
FILE_VARIABLE, PLUGIN_VARIABLE = "NCCL_TUNER_CONFIG_FILE", "NCCL_TUNER_PLUGIN"
MAX_BYTES = 2**64 - 1

_ANY = -1
# NCCL's plugin turns -1 into one channel, and RCCL's tuner warns about 0 in every call.
_OWN_CHANNELS = {"nccl": 0, "rccl": -1}
_LAST_RESORT_LL_BYTES = 32 << 10


def format_csv(
    rules: Sequence[Rule],
    own_choices: Sequence[Rule],
    library: Flavour,
    source: str,
    node_counts: Iterable[tuple[Shape, int]] = (),
) -> str:
    """The file's text, from rules of one shape each. `own_choices` is what runs with no file.

    `node_counts` are the library's, where it does not count a node for each host.
    """
    counts = dict(node_counts)
    lines = [  # the readers cut a line after 255 characters, and take the rest for a row
        f"# mpi-tuner: {library.upper()}, from {source} times.",
        "# colltype,minbytes,maxbytes,algorithm,protocol,channels,nNodes,nRanks",
        *(_row(r.candidate, r.min_bytes, r.max_bytes, _shape(r), library, counts) for r in rules),
    ]
    if rules and library == "nccl":
        lines += [
            "# NCCL's plugin gives one channel to a call that no row serves, so the rest",
            "# serves every call: as NCCL was seen to, or else by ring.",
            *_safety_net(own_choices, counts),
        ]
    return "".join(f"{line}\n" for line in lines)


def _safety_net(own_choices: Sequence[Rule], counts: Mapping[Shape, int]) -> Iterator[str]:
    """The first row that matches wins, unless the call cannot use its algorithm or protocol."""
    for collective in COLLECTIVES:
        by_shape = defaultdict(list)
        for rule in own_choices:
            if rule.collective == collective:
                by_shape[_shape(rule)].append(rule)
        shapes = sorted(by_shape, key=lambda shape: (shape.ranks, shape.nodes))
        for shape in shapes:
            *others, last = sorted(by_shape[shape], key=lambda rule: rule.min_bytes)
            min_bytes = 0
            for rule in (*others, replace(last, max_bytes=MAX_BYTES)):
                where = None if shape == shapes[-1] else shape  # the largest speaks for all others
                yield _row(rule.candidate, min_bytes, rule.max_bytes, where, "nccl", counts)
                min_bytes = rule.max_bytes + 1
        yield _row(
            setting(collective, "ring", "ll"), 0, _LAST_RESORT_LL_BYTES, None, "nccl", counts
        )
        yield _row(setting(collective, "ring", "simple"), 0, MAX_BYTES, None, "nccl", counts)


def _shape(rule: Rule) -> Shape:
    return Shape(rule.min_nodes, rule.ppn)


def _row(
    candidate: Candidate,
    min_bytes: int,
    max_bytes: int,
    shape: Shape | None,
    library: Flavour,
    counts: Mapping[Shape, int],
) -> str:
    check_words(candidate, library)
    cells = (
        "broadcast" if candidate.collective == "bcast" else candidate.collective,
        min_bytes,
        max_bytes,
        candidate.algorithm,
        candidate.get("protocol"),
        candidate.get("channels") or _OWN_CHANNELS[library],
        counts.get(shape, shape.nodes) if shape else _ANY,
        shape.ranks if shape else _ANY,
    )
    return ",".join(map(str, cells))
