"""Carrying an application's calls to a layout on which it was not recorded."""

from collections.abc import Sequence
from dataclasses import replace

from topology.placement import Shape
from tuner.request import RecordedJob, Weight
from tuner.workload.calls import CallCount, added_up
from tuner.workload.weights import as_weight, calls_of


def carried(
    weights: Sequence[Weight], job: RecordedJob, to: Shape
) -> tuple[tuple[Weight, ...], RecordedJob]:
    """Return the calls as we assume them on another layout, and the job with a note of that.

    Communicators of all the ranks, of one node's ranks or of one rank a node grow with the job.
    All others stay, as do the sizes, the counts and the shares of the time.
    """
    calls = calls_of(weights)
    if not (world := world_of(calls, job)) or world == (to.ranks, to.nodes):
        return tuple(weights), job
    ranks, nodes = world
    grown = {(ranks // nodes, 1): (to.ppn, 1), (nodes, nodes): (to.nodes, to.nodes)}
    grown.pop((1, 1), None)
    grown[world] = (to.ranks, to.nodes)

    def moved(call: CallCount) -> CallCount:
        layout = grown.get((call.ranks or 0, call.nodes or 0))
        return replace(call, ranks=layout[0], nodes=layout[1]) if layout else call

    if not job.carried_to:
        job = replace(job, ranks=ranks, nodes=nodes)
    is_back = (job.ranks, job.nodes) == (to.ranks, to.nodes)
    job = replace(job, carried_to=None if is_back else to)
    return tuple(map(as_weight, added_up(map(moved, calls)))), job


def world_of(calls: Sequence[CallCount], job: RecordedJob) -> tuple[int, int] | None:
    """Return the ranks and nodes of the calls' job, or else of their largest communicator."""
    if job.carried_to:
        return job.carried_to.ranks, job.carried_to.nodes
    layouts = [(call.ranks, call.nodes) for call in calls if call.ranks and call.nodes]
    if layouts and job.ranks and job.nodes:
        layouts.append((job.ranks, job.nodes))
    return max(layouts, default=None)
