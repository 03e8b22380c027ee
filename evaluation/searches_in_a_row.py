"""Runs short emulated searches one after another. Exits 1 if one fails or leaves shared memory.

    python -m evaluation.searches_in_a_row --searches 30

Each is a whole `tuner search` with a seed of its own. A small budget cuts the calls that it times,
but not the fresh launches that confirm and verify. No other MPI job should run meanwhile, since
every new segment in /dev/shm is counted.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.evaluators.interface import Failure, Sample
from benchmarks.launch.commands import module_command
from benchmarks.launch.job import RETRY_NOTE
from tuner.storage.records import MEASUREMENT
from tuner.storage.store import FILE_NAME, Store

_TIMEOUT_S = 600


@dataclass(frozen=True)
class Tally:
    failed_searches: int
    launches: int  # only those that gave a sample
    retried_starts: int
    failed_candidates: int
    leftover_segments: int
    seconds: float

    def __str__(self) -> str:
        return ", ".join(f"{n:.0f} {name.replace('_', ' ')}" for name, n in vars(self).items())


def segments() -> set[Path]:
    return set(Path("/dev/shm").glob("mpich_*"))


def search(words: list[str]) -> Tally:
    before, began = segments(), time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*module_command("tuner"), "search", "--backend", "emulated", "--out", name]
        # `timeout` asks the search to end, which lets it end its ranks too.
        result = subprocess.run(
            ["timeout", str(_TIMEOUT_S), *command, *words], capture_output=True, text=True
        )
        stored = Store.read(folder).all(MEASUREMENT) if (folder / FILE_NAME).exists() else []
    outcomes = [measurement.outcome for measurement in stored]
    retried_starts = " ".join(result.stderr.split()).count(RETRY_NOTE)
    if result.returncode or retried_starts:
        print(result.stderr, file=sys.stderr)
    return Tally(
        failed_searches=int(result.returncode != 0),
        launches=len({outcome.launch for outcome in outcomes if isinstance(outcome, Sample)}),
        retried_starts=retried_starts,
        failed_candidates=sum(isinstance(outcome, Failure) for outcome in outcomes),
        leftover_segments=len(segments() - before),
        seconds=time.monotonic() - began,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--searches", type=int, default=30)
    defaults = {"--coll": "allreduce", "--nodes": "16", "--sizes": "8,64k", "--budget": "20s"}
    for flag, default in defaults.items():
        parser.add_argument(flag, default=default, help=f"as for tuner search; default {default}")
    options = parser.parse_args()
    if options.searches < 1:
        parser.error("--searches must be at least 1")
    words = [word for flag in defaults for word in (flag, getattr(options, flag[2:]))]
    tallies = []
    for seed in range(options.searches):
        tallies.append(search([*words, "--seed", str(seed)]))
        print(f"seed {seed}: {tallies[-1]}", flush=True)
    total = Tally(*map(sum, zip(*map(astuple, tallies), strict=True)))
    print(f"emulated: {options.searches} searches with {' '.join(words)}: {total}")
    return int(bool(total.failed_searches or total.leftover_segments))


if __name__ == "__main__":
    sys.exit(main())
