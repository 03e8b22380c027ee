"""The decision table as the CSV that our tuner plugin for NCCL and RCCL reads."""

from collections.abc import Iterable, Mapping, Sequence

from algorithms.nccl import Flavour, check_words
from topology.placement import Shape
from tuning_json.table import Rule

FILE_NAME = "nccl-tuner.csv"
FILE_VARIABLE, PLUGIN_VARIABLE = "NCCL_TUNER_CONFIG_FILE", "NCCL_TUNER_PLUGIN"
MAX_BYTES = 2**64 - 1

_OWN_CHANNELS = -1


def format_csv(
    rules: Sequence[Rule],
    library: Flavour,
    source: str,
    node_counts: Iterable[tuple[Shape, int]] = (),
) -> str:
    """Return the file's text, from rules of one shape each.

    `node_counts` give the nodes that the library sees, where those are not the layout's hosts.
    """
    counts = dict(node_counts)
    lines = [
        f"# mpi-tuner: {library.upper()}, from {source} times. Load it with the plugin beside it.",
        "# colltype,minbytes,maxbytes,algorithm,protocol,channels,nNodes,nRanks",
        *(_row(rule, library, counts) for rule in rules),
    ]
    return "".join(f"{line}\n" for line in lines)


def _row(rule: Rule, library: Flavour, counts: Mapping[Shape, int]) -> str:
    candidate, shape = rule.candidate, Shape(rule.min_nodes, rule.ppn)
    check_words(candidate, library)
    cells = (
        "broadcast" if candidate.collective == "bcast" else candidate.collective,
        rule.min_bytes,
        rule.max_bytes,
        candidate.algorithm,
        candidate.get("protocol"),
        candidate.get("channels") or _OWN_CHANNELS,
        counts.get(shape, shape.nodes),
        shape.ranks,
    )
    return ",".join(map(str, cells))
