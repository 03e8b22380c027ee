"""A call's schedule, through the component that takes it: tuned, HAN or libnbc.

Only tuned's are exact. HAN's levels follow one another here, without its pipeline, and where
libnbc chooses an algorithm, tuned's built-in choice stands in.
"""

from collections.abc import Iterator
from dataclasses import replace

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.openmpi.catalog import HAN_SIMPLE
from algorithms.openmpi.schedules import gather_steps, tuned_steps
from algorithms.openmpi.space import is_under_han
from algorithms.schedules.call import Invocation
from algorithms.schedules.steps import RankGroup, Schedule, Step
from algorithms.schedules.sweeps import Sweeps
from topology.placement import Shape


def schedule_of(
    shape: Shape, han_outranks_tuned: bool, candidate: Candidate, size_bytes: int, root: int = 0
) -> Schedule:
    called = COLLECTIVES[candidate.collective]
    if called.size_key and not size_bytes:
        return ()
    is_hans = candidate.is_default or candidate.algorithm == HAN_SIMPLE
    by_han = is_hans and is_under_han(called.name, shape, han_outranks_tuned)
    if not called.is_blocking:
        candidate = Candidate(called.name.removeprefix("i"))
    root *= called.is_rooted
    call = Invocation(candidate, RankGroup(shape.ranks), shape.ppn, size_bytes, root, _no_tree_type)
    steps = _han_steps(call, shape) if by_han else tuned_steps(call)
    return tuple(step for step in steps if step.message_count)


def _no_tree_type(candidate: Candidate, comm: RankGroup, root: int) -> Sweeps:
    raise AssertionError(f"{candidate} is not Open MPI's")


def _han_steps(call: Invocation, shape: Shape) -> Iterator[Step]:
    """Each node's leader has the place on its node that the root has on its own."""
    collective, (node, place) = call.candidate.collective, divmod(call.root, shape.ppn)
    nodes = RankGroup(shape.ppn, 1, range(0, shape.ranks, shape.ppn))
    leaders = RankGroup(shape.nodes, shape.ppn, range(place, place + 1))

    def within(name: str, blocks: int = 1) -> Invocation:
        part = replace(call, candidate=Candidate(name), size_bytes=call.size_bytes * blocks)
        return replace(part, comm=nodes, root=place)

    def between(name: str, blocks: int = 1) -> Invocation:
        return replace(within(name, blocks), comm=leaders, root=node)

    match collective:
        case "allgather":
            yield from gather_steps(within(collective))
            parts = [between(collective, shape.ppn), within("bcast", shape.ranks)]
        case "allreduce" if call.candidate.is_default:
            parts = [within("reduce"), between("reduce"), between("bcast"), within("bcast")]
        case "allreduce":
            parts = [within("reduce"), between(collective), within("bcast")]
        case "bcast":
            parts = [between(collective), within(collective)]
        case "reduce":
            parts = [within(collective), between(collective)]
        case _:
            parts = [within(collective), between(collective), within(collective)]
    for part in parts:
        yield from tuned_steps(part)
