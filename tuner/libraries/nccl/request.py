"""What a user asks of `tuner nccl search`, checked before anything is launched."""

from pathlib import Path

from algorithms.nccl import SEARCHED_COLLECTIVES
from benchmarks.launch.profile import default_ppn, load_profile
from topology.errors import TunerError
from tuner.request import (
    Machine,
    Request,
    parse_budget_s,
    parse_collectives,
    parse_sampler,
    parse_shapes,
    parse_sizes,
)

DEFAULT_BUDGET_S = 900.0  # for each collective and shape: every setting takes a launch
MAX_SIZE_BYTES = 64 << 30


def spelt(collectives: str) -> str:
    """Translate NCCL's and nccl-tests' names of collectives into ours."""
    return collectives.lower().replace("_", "").replace("broadcast", "bcast")


def parse_request(
    profile: Path,
    coll: str,
    nodes: str,
    ppn: str | None,
    sizes: str,
    budget: str | None,
    seed: int,
    out: Path,
    sampler: str = "model",
) -> Request:
    cluster = load_profile(profile)
    collectives = parse_collectives(spelt(coll), SEARCHED_COLLECTIVES)
    if not (ppn or cluster.gpu or cluster.slurm.gpus):
        raise TunerError(
            "the profile does not say how many GPUs a node has; set slurm.gpus_per_node in it, "
            "or give --ppn"
        )
    if ":" in nodes + (ppn or ""):
        raise TunerError("a row of NCCL's file is for one layout", "list the counts, as in 2,4,8")
    shapes = parse_shapes(nodes, ppn or str(default_ppn(cluster)))
    if cluster.gpu:
        cluster.gpu.partition.ranks_by_device(max(shape.ppn for shape in shapes))
    searches = len(collectives) * len(shapes)
    budget_s = parse_budget_s(budget) if budget else DEFAULT_BUDGET_S * searches
    machine = Machine(profile=profile.absolute())
    return Request(
        collectives,
        shapes,
        parse_sizes(sizes, MAX_SIZE_BYTES),
        budget_s,
        out,
        seed,
        machine,
        sampler=parse_sampler(sampler),
    )
