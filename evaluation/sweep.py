"""Records the times of all candidates that a file can choose, for evaluation/regret.py to replay.

Run it inside an allocation:  salloc -N16 python evaluation/sweep.py FOLDER --coll bcast

Everything is timed once, and the contenders again, each time in fresh launches. The same command
resumes a sweep that ran out of time. With --candidates, it sweeps a random part of the space.
"""

import statistics
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import click

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.space import Space
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.libraries import load_mpich
from topology.model import Network
from topology.placement import Placement, Shape
from tuner.clock import Clock
from tuner.cluster.probe import fit_network
from tuner.cluster.site import open_site
from tuner.request import Machine
from tuner.search.bench import Bench
from tuner.storage.schema import declare
from tuner.storage.store import Kind, Store

SIZES_BYTES = (8, 1000, 24_000, 200_000, 1_048_576)
# How close to a size's best a candidate must be, and how many samples it then gets.
PASSES = ((float("inf"), 1), (1.3, 3), (1.1, 7))


@dataclass(frozen=True)
class Sweep:
    placement: Placement
    network: Network  # from the short probe that a search makes
    version: tuple[int, int]


declare(Placement, "nodes ppn")
declare(Sweep, "placement network version")
SWEEP = Kind("sweep", Sweep)


def thinned(candidates: Sequence[Candidate], most: int | None) -> list[Candidate]:
    """Keep some of each algorithm in turn. A checksum draws much the same for all sizes."""
    drawn = sorted(candidates, key=lambda candidate: zlib.crc32(str(candidate).encode()))
    turns = {c: sum(d.algorithm == c.algorithm for d in drawn[:i]) for i, c in enumerate(drawn)}
    kept = set(sorted(drawn, key=lambda c: (not c.is_default, turns[c]))[:most])
    return [candidate for candidate in candidates if candidate in kept]


def contenders(
    points: Sequence[Point], samples: Mapping[Point, list[Sample]], within: float
) -> list[Point]:
    """Return the default, the untimed points, and those that came near their size's best."""
    times = {p: [sample.time_us for sample in samples[p]] for p in points if p in samples}
    best_us: dict[int, float] = {}
    for point, times_us in sorted(times.items(), key=lambda item: statistics.median(item[1])):
        best_us.setdefault(point.size_bytes, statistics.median(times_us))
    return [
        p
        for p in points
        if p.candidate.is_default
        or p not in times
        or min(times[p]) < within * best_us[p.size_bytes]
    ]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--coll", type=click.Choice(COLLECTIVES), required=True)
@click.option("--candidates", type=click.IntRange(2), help="At most this many at each size.")
@click.option("--seconds", default=3600.0, help="Stop after this long.")
@click.option("--topology", type=click.Path(path_type=Path), help="Where Slurm's will not do.")
def main(
    folder: Path, coll: str, candidates: int | None, seconds: float, topology: Path | None
) -> None:
    mpich = load_mpich()
    site = open_site(Machine(backend="mpi", topology=topology), (), library=mpich)
    if not site.nodes:
        raise click.UsageError("the nodes' switches are unknown; give --topology")
    placement = site.placement(Shape(len(site.nodes)))
    with Store.write(folder) as store, closing(site.evaluator(folder)) as evaluator:
        if not (sweep := store.last(SWEEP)):
            network = fit_network(evaluator.traffic(placement.shape), placement, quick=True)
            store.add(SWEEP, sweep := Sweep(placement, network, mpich.version[:2]))
            evaluator.close()
        if sweep.placement != placement:
            raise click.UsageError(f"{folder} holds a sweep of other nodes")
        space = Space(
            coll,
            sweep.version,
            placement,
            sweep.network,
            topology_trees=False,
            offers=mpich.offers,
        )
        points = [
            Point(placement.shape, candidate, size_bytes)
            for size_bytes in SIZES_BYTES
            for candidate in thinned(space.candidates(size_bytes), candidates)
        ]
        bench = Bench(evaluator, store, Clock())
        until_s = bench.clock.spent_s + seconds
        for within, count in PASSES:
            wanted = contenders(points, bench.samples(), within)
            bench.measure(dict.fromkeys(wanted, count), until_s=until_s)
            evaluator.close()
        state = "complete" if bench.clock.spent_s < until_s else "cut short"
        timed = sum(point in bench.samples() for point in points)
        click.echo(f"{coll}: {state}, {timed} of {len(points)} points {site.source}")


if __name__ == "__main__":
    main()
