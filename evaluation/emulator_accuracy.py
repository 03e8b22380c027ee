"""Measures how closely the emulated network follows its topology. Run it on an idle machine.

    python evaluation/emulator_accuracy.py

Exits 1 if an emulated time is more than 15% from the example dragonfly's own.
"""

import os
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from algorithms.candidate import Candidate, Value
from benchmarks.emulator import emulate, slowdown_for
from benchmarks.evaluators.interface import Point, Sample, Source
from benchmarks.evaluators.mpi import MpiEvaluator
from benchmarks.launch.job import Launch
from benchmarks.launch.launchers import Mpiexec
from benchmarks.libraries import load_mpich
from benchmarks.mpich import InstalledMpich
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.model import Level, Node
from topology.placement import Placement, Shape

TOLERANCE = 0.15
LARGE_BYTES = 1 << 20
REPEATS = 9
NODES = (Node("a", 0, 0), Node("b", 0, 0), Node("c", 0, 1), Node("d", 1, 2))

Comparison = tuple[str, float, float]  # what was timed, the topology's time, the emulated time


def evaluator_on(library: InstalledMpich, placement: Placement) -> closing[MpiEvaluator]:
    @contextmanager
    def start(shape: Shape, _: Mapping[str, Value]) -> Iterator[Launch]:
        command = Mpiexec(library.program("mpiexec"), binding="none").command(shape, [])
        with emulate(placement, EXAMPLE_NETWORK) as emulation:
            environment = {**os.environ, **emulation.environment, **library.pretended_nodes(shape)}
            yield Launch(command, environment, emulation=emulation)

    return closing(MpiEvaluator(library, start, Source.EMULATED))


def topology_us(level: Level, size_bytes: int) -> float:
    link = EXAMPLE_NETWORK.links[level]
    return link.latency_us + size_bytes / link.bandwidth_bytes_per_us


def ping_pongs(library: InstalledMpich) -> Iterator[Comparison]:
    for level in Level:
        placement = Placement((NODES[0], NODES[level])) if level else Placement(NODES[:1], ppn=2)
        with evaluator_on(library, placement) as evaluator:
            traffic = evaluator.traffic(placement.shape)
            for size in (8, LARGE_BYTES):
                time_us = min(traffic.ping_us([(0, 1)] * REPEATS, size))
                yield (
                    f"ping-pong, {level.name.lower()}, {size} B",
                    topology_us(level, size),
                    time_us,
                )


def shared_links(library: InstalledMpich) -> Iterator[Comparison]:
    two_switches = Placement((*NODES[:3], Node("e", 0, 1)))
    cases = (
        ("two flows, a node's uplink", Placement(NODES[:2], 2), [(0, 2), (1, 3)], Level.SWITCH, 2),
        ("two flows, a switch's uplink", two_switches, [(0, 2), (1, 3)], Level.GROUP, 2),
        ("two flows, opposite ways", two_switches, [(0, 2), (3, 1)], Level.GROUP, 1),
    )
    for name, placement, flows, level, sharers in cases:
        with evaluator_on(library, placement) as evaluator:
            traffic = evaluator.traffic(placement.shape)
            time_us = min(traffic.burst_us(flows, LARGE_BYTES) for _ in range(3))
        yield name, topology_us(level, sharers * LARGE_BYTES), time_us


def print_steadiness(library: InstalledMpich, placement: Placement) -> None:
    with evaluator_on(library, placement) as evaluator:
        for size in (8, LARGE_BYTES):
            points = [Point(placement.shape, Candidate("allreduce"), size)] * REPEATS
            times_us = [s.time_us for s in evaluator.measure(points) if isinstance(s, Sample)]
            low, median, high = statistics.quantiles(times_us)
            name = f"allreduce, {placement.shape}, {size} B"
            print(f"{name:32}{median:10.2f}{(high - low) / median:10.1%}")


def main() -> int:
    library = load_mpich()
    print(f"Emulated, MPICH {library.release}, slowed {slowdown_for(EXAMPLE_NETWORK):g} times")
    print(f"{'microseconds':32}{'topology':>10}{'emulated':>10}{'error':>8}")
    errors = []
    for name, expected_us, time_us in (*ping_pongs(library), *shared_links(library)):
        errors.append(time_us / expected_us - 1)
        print(f"{name:32}{expected_us:10.2f}{time_us:10.2f}{errors[-1]:+8.1%}")
    print(f"\n{'steadiness':32}{'median':>10}{'quartiles':>10}")
    for nodes, ppn in ((16, 1), (4, 4)):
        print_steadiness(library, Placement(example_dragonfly(nodes).nodes, ppn))
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
