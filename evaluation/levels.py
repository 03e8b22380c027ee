"""Times fixed level-by-level candidates on the Slurm testbed, beside the network's own bound.

    python -m evaluation.levels --coll allreduce
    python -m evaluation.levels --coll bcast --form odd --sizes 1048576 --try mstt:16:131072

A candidate is its modes' first letters from the node upwards, its radix and its chunk size. With
none given, each size times those that a search would race. It needs root and Slurm.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.cost import CostModel
from algorithms.hierarchical.entries import hierarchical, modes_spelt
from algorithms.hierarchical.space import HierarchicalSpace
from benchmarks.evaluators.interface import Point, Sample
from tests.testbed import running_testbed
from tests.testbed.forms import FORMS, Form, sizes_of
from topology.model import Network
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.report.summary import label
from tuner.request import Machine
from tuner.validation.statistics import geometric_mean


def parse(name: str, text: str) -> Candidate:
    letters, radix, chunk_size = text.split(":")
    return hierarchical(name, modes_spelt(letters), int(radix), int(chunk_size))


def measure(options: argparse.Namespace, form: Form) -> None:
    shape = Shape(form.nodes)
    site = open_site(Machine(), [shape])
    network = Network(form.links, options.overhead, acknowledged_above_bytes=16384)
    placement = site.placement(shape)
    model = CostModel(network, placement)
    with closing(site.evaluator(Path.cwd())) as evaluator:
        for name in options.coll.split(","):
            space = HierarchicalSpace(name, placement, network)
            gains, distances = [], []
            for size in options.sizes or sizes_of(name):
                ours = [parse(name, text) for text in options.tried] or space.candidates(size)
                points = [Point(shape, c, size) for c in (Candidate(name), *ours)]
                samples = defaultdict(list)
                for outcome in evaluator.measure(points + points[1:] * (options.repeats - 1)):
                    assert isinstance(outcome, Sample), outcome
                    samples[outcome.point.candidate].append(outcome.time_us)
                times_us = {c: statistics.median(times) for c, times in samples.items()}
                default_us = times_us.pop(Candidate(name))
                bound = form.bound_us(name, size)
                print(f"\n{name}, {size} bytes: default {default_us:.0f} us, bound {bound:.0f} us")
                print("measured predicted speed-up of bound")
                for candidate, time_us in sorted(times_us.items(), key=lambda item: item[1]):
                    print(
                        f"{time_us:8.0f} {model.predict_us(candidate, size):9.0f} "
                        f"{default_us / time_us:8.2f} {time_us / bound:8.2f}  {label(candidate)}"
                    )
                gains.append(default_us / min(times_us.values()))
                distances.append(min(times_us.values()) / bound)
            print(
                f"\n{name}, the best at each size: {geometric_mean(gains):.2f}x the default's "
                f"speed, {geometric_mean(distances):.2f}x the bound's time"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coll", required=True)
    parser.add_argument("--form", choices=FORMS, default="uneven", help="of the testbed")
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--try", dest="tried", nargs="+", default=[], metavar="MODES:K:CHUNK")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--overhead", type=float, default=30, help="the model's, in us a send")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    form = FORMS[options.form]
    if options.inside:
        measure(options, form)
        return
    with tempfile.TemporaryDirectory() as folder, running_testbed(*form) as bed:
        inside = [sys.executable, "-m", "evaluation.levels", "--inside", *sys.argv[1:]]
        variables = {"PYTHONPATH": str(Path(__file__).parent.parent)}
        result = bed.run(
            ["salloc", "--quiet", f"-N{form.nodes}", *inside], variables, Path(folder), 900
        )
    print(result.stdout, result.stderr)
    raise SystemExit(result.returncode)


if __name__ == "__main__":
    main()
