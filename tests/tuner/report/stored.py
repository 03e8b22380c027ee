"""Finished runs with known times, built in memory or in a folder."""

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Failure, Point, Sample, Source
from topology.example import EXAMPLE_NETWORK
from topology.model import Node
from topology.placement import Shape
from tuner.libraries import LIBRARIES
from tuner.plan import Plan
from tuner.request import Machine, Policy
from tuner.run import Run
from tuner.storage.records import (
    EXPLORE,
    MEASUREMENT,
    MPICH_SETUP,
    NCCL_SETUP,
    PREDICTION,
    RESULT,
    SETUP,
    Attempt,
    Goal,
    Measurement,
    MpichSetup,
    NcclSetup,
    Result,
    Row,
    Setup,
    Speedup,
    Stage,
)
from tuner.storage.store import Store
from tuning_json.mpich.builtin import read_builtin
from tuning_json.table import Rule

SHAPE = Shape(8)
SIZES = (8, 1024, 65536)
DEFAULT = Candidate("bcast")
TREE = Candidate.of("bcast", "tree", tree_type="kary", k=3, is_non_blocking=1)
RIVAL = Candidate("bcast", "binomial")
LUCKY = Candidate("bcast", "scatter_ring_allgather")
GAINS = {DEFAULT: 1.0, RIVAL: 1.5, LUCKY: 1.8, TREE: 2.0}
HOSTILE = (
    "<script>document.title='hit'</script>",
    '"><img src=//127.0.0.1:9/a onerror=alert(1)>',
    "</svg><b>",
    r"$\frac{$ {{ 7*7 }} &amp;",
)


def nodes_named(names, per_switch=2):
    return tuple(Node(n, i // (2 * per_switch), i // per_switch) for i, n in enumerate(names))


NODES = nodes_named(f"n{index}" for index in range(SHAPE.nodes))


def default_us(size_bytes):
    return 20 + size_bytes / 1000


def sample(candidate, size_bytes, launch="first", shape=SHAPE, luck=1.0):
    time_us = luck * default_us(size_bytes) / GAINS.get(candidate, 1.0)
    return Sample(Point(shape, candidate, size_bytes), time_us, launch)


def failure(candidate, reason):
    return Failure(Point(SHAPE, candidate, 8), "crash", reason)


def stored_run(
    folder,
    library=None,
    *,
    source="measured",
    nodes=NODES,
    shapes=(SHAPE,),
    sizes=SIZES,
    plan=None,
    extra=(),
    noise=1.1,
    environment=None,
    store=None,
):
    """TREE is twice as fast as the default, and by default is chosen at all but the last size."""
    store = store or Store()
    trees = library and read_builtin(library.path)
    mpich = library and MpichSetup(
        library, Machine(), EXAMPLE_NETWORK, EXAMPLE_NETWORK, trees, trees
    )
    store.add(*((MPICH_SETUP, mpich) if mpich else (NCCL_SETUP, NcclSetup("nccl"))))
    store.add(SETUP, Setup(Source(source), environment or {}, shapes, sizes, nodes))
    plan = plan or Plan(tuple(Rule(TREE, s.nodes, s.nodes, s.ppn, 0, 1024) for s in shapes))
    cells = [(shape, size) for shape in shapes for size in sizes]
    outcomes = [(EXPLORE, sample(c, size, shape=shape)) for c in GAINS for shape, size in cells]
    for _, explored in outcomes if library else ():
        store.add(PREDICTION, Sample(explored.point, explored.time_us / 1.2, "model"))
    for number, luck in enumerate((1.0, 3.0)):
        outcomes += [
            (Stage("confirm", number), sample(c, sizes[0], f"fresh {number}", shapes[0], luck))
            for c in (DEFAULT, RIVAL, TREE)
        ]
    for at_s, (stage, outcome) in enumerate([*outcomes, *extra], start=1):
        store.add(MEASUREMENT, Measurement(stage, at_s, outcome))
    rows = []
    for shape, size in cells:
        route, choice = plan.choice("bcast", shape, size)
        gain = 1.0 if route == "default" else 2.0
        times_us = default_us(size), default_us(size) / gain
        speedup = Speedup(gain, gain / noise, gain * noise)
        rows.append(Row("bcast", shape, size, route, choice, *times_us, speedup))
    attempt = Attempt(1, Goal(("bcast",), Policy(), 90, 0), 0)
    verified = source in ("measured", "emulated")
    store.add(RESULT, Result(attempt, plan, tuple(rows), (), verified, 80))
    return Run.read(folder, store, LIBRARIES)


def hostile_run(folder, library):
    """Markup wherever a user's text enters, and words too long for a phone."""
    return stored_run(
        folder / "<u>it's a run",
        library,
        nodes=nodes_named([*HOSTILE, *(f"{'long' * 15}{n}" for n in "abcd")]),
        extra=[(EXPLORE, failure(Candidate("bcast", HOSTILE[0]), HOSTILE[1] + "x" * 300))],
        environment={"library": HOSTILE[2], HOSTILE[3]: "y" * 300},
    )
