"""Lists the settings of NCCL and RCCL that are worth timing, and says how to force one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from algorithms.candidate import DEFAULT, Candidate
from topology.errors import TunerError, suggest
from topology.placement import Shape

Flavour = Literal["nccl", "rccl"]

COLLECTIVES = ("allreduce", "bcast", "reduce", "allgather", "reducescatter")
# Algorithms and protocols are in the order in which the library numbers them.
ALGORITHMS = ("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")
PROTOCOLS = ("ll", "ll128", "simple")
MAX_CHANNELS = 256

SEARCHED_COLLECTIVES = ("allreduce", "bcast", "reduce")
_CHANNEL_COUNTS = (2, 4, 8, 16, 32, 64)
_USUAL_CHANNELS = 32  # where the library does not say how many it has
# Beyond this, few channels are far from filling the links, and slow enough to look like a hang.
_MOST_BYTES_PER_CHANNEL = 32 << 20


def algorithms_of(library: Flavour) -> tuple[str, ...]:
    return ALGORITHMS if library == "nccl" else ("tree", "ring")


def setting(collective: str, algorithm: str, protocol: str, channels: int = 0) -> Candidate:
    """Return a candidate. Without `channels`, the library chooses their number."""
    candidate = Candidate.of(collective, algorithm, protocol=protocol)
    return candidate.with_params(channels=channels) if channels else candidate


def without_channels(candidate: Candidate) -> Candidate:
    return replace(candidate, params=tuple(p for p in candidate.params if p[0] != "channels"))


def check_words(candidate: Candidate, library: Flavour) -> None:
    """Refuse words that the library does not have."""
    for what, word, valid in (
        ("collective", candidate.collective, COLLECTIVES),
        ("algorithm", candidate.algorithm, algorithms_of(library)),
        ("protocol", str(candidate.get("protocol")), PROTOCOLS),
    ):
        if word not in valid:
            raise TunerError(f"{library.upper()} has no {what} '{word}'; {suggest(word, valid)}")


def candidates(
    collective: str,
    library: Flavour,
    shape: Shape,
    channels: int | None,
    environment: Mapping[str, str],
) -> list[Candidate]:
    """Return the default, then the candidates without a channel count, then those with one."""
    offered = {  # besides ring and tree, which take any protocol and channel count
        "nvls": shape.ppn > 1,
        "nvls_tree": shape.ppn > 1 and shape.nodes > 1,
        "collnet_direct": environment.get("NCCL_COLLNET_ENABLE") == "1",
        "collnet_chain": environment.get("NCCL_COLLNET_ENABLE") == "1",
    }
    is_allreduce = collective == "allreduce"  # the library runs bcast and reduce by ring alone
    general = ("ring", "tree") if is_allreduce else ("ring",)
    special = [name for name in algorithms_of(library) if is_allreduce and offered.get(name)]
    counts = [count for count in _CHANNEL_COUNTS if count < (channels or _USUAL_CHANNELS)]
    pairs = [(algorithm, protocol) for protocol in PROTOCOLS for algorithm in general]
    return [
        Candidate(collective),
        *(setting(collective, *pair) for pair in pairs),
        *(setting(collective, algorithm, "simple") for algorithm in special),
        *(setting(collective, *pair, count) for count in counts for pair in pairs),
    ]


def suits(candidate: Candidate, size_bytes: int) -> bool:
    """Tell whether the candidate has enough channels to be worth timing at this size."""
    channels = candidate.get("channels")
    return not channels or size_bytes <= int(channels) * _MOST_BYTES_PER_CHANNEL


def forcing_variables(candidate: Candidate) -> dict[str, str]:
    if candidate.algorithm == DEFAULT:
        return {}
    variables = {  # the library ignores case here
        "NCCL_ALGO": candidate.algorithm.replace("_", "").upper(),
        "NCCL_PROTO": str(candidate.get("protocol")).upper(),
    }
    if channels := candidate.get("channels"):
        variables |= dict.fromkeys(("NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"), str(channels))
    return variables
