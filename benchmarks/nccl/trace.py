"""What the library says that it is and does, under NCCL_DEBUG=INFO."""

import re
from dataclasses import dataclass

from algorithms.candidate import Candidate
from algorithms.nccl import ALGORITHMS, PROTOCOLS, setting

_VERSION = re.compile(r"[NR]CCL version\s*:?\s*(\d\S*)")
_CHANNELS = re.compile(r"NCCL INFO (\d{1,4}) coll channels|, coll channels: ?(\d{1,4})")
_NODES = re.compile(r"\bnRanks[ :]\d++,? nNodes[ :](\d{1,9})")
_CHOICE = re.compile(r" (\d{1,20}) Bytes -> Algo (\w+) proto (\w+)")
_FILE_READ = re.compile(r"TUNER/\w+: Loaded (\d+) tuning configurations")
_TUNER_IN_USE = re.compile(r"Using built-in CSV tuner|TUNER/Plugin: Using (?!internal)")
_TUNER_FAULT = re.compile(r"TUNER/.*(?:not found|Could not find|Failed|No valid).*")
_SLICED = ("allgather", "reducescatter")


@dataclass(frozen=True)
class Trace:
    version: str | None
    channels: int | None  # the communicator's, which a tuning file cannot raise
    choices: dict[int, Candidate]  # by the size that a tuner is asked about
    has_tuner: bool
    rows_read: tuple[int, ...]  # of a tuning file, by each rank that said so
    tuner_fault: str | None
    nodes: int | None


def parse_trace(text: str, collective: str, ranks: int) -> Trace:
    choices = {}
    for size, algorithm, protocol in _CHOICE.findall(text):
        # Versions that name the algorithm print one rank's slice, not the whole buffer.
        slices = ranks if collective in _SLICED and not algorithm.isdigit() else 1
        words = _word(algorithm, ALGORITHMS), _word(protocol, PROTOCOLS)
        choices[int(size) * slices] = setting(collective, *words)
    version, channels, fault = (p.search(text) for p in (_VERSION, _CHANNELS, _TUNER_FAULT))
    return Trace(
        version[1] if version else None,
        int(channels[1] or channels[2]) if channels else None,
        choices,
        bool(_TUNER_IN_USE.search(text)),
        tuple(map(int, _FILE_READ.findall(text))),
        fault[0].strip() if fault else None,
        counted_nodes(text),
    )


def counted_nodes(text: str) -> int | None:
    """Read the node count that a tuner is told. Hosts that NVLink joins count as one node."""
    counts = set(_NODES.findall(text))
    return int(counts.pop()) if len(counts) == 1 else None


def _word(printed: str, words: tuple[str, ...]) -> str:
    return {str(number): word for number, word in enumerate(words)}.get(printed, printed.lower())
