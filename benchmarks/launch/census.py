"""Checking that a launcher starts one world of the right library on the right hosts."""

from collections.abc import Iterable, Mapping, Sequence, Set

from benchmarks.installation import InstalledMpi, loadable
from benchmarks.launch.commands import WORKER_COMMAND
from benchmarks.launch.job import run_launch
from benchmarks.launch.launchers import Launcher
from benchmarks.worker.answers import DamagedAnswer
from topology.hostlist import abridge
from topology.placement import Shape

CENSUS_COMMAND = (*WORKER_COMMAND, "census")


def trial_shape(hosts: Sequence[str]) -> Shape:
    """Return the smallest job that talks both within and between nodes."""
    return Shape(2 if len(hosts) > 1 else 1, 2)


def launch_fault(
    launcher: Launcher,
    library: InstalledMpi,
    shape: Shape,
    hosts: Sequence[str],
    environment: Mapping[str, str],
) -> str | None:
    """Run a tiny job, and say why it is not one world of this library on these hosts, if not."""
    words = [*launcher.command(shape, hosts), *CENSUS_COMMAND]
    job = run_launch(words, loadable(library.path, environment), shape.ranks)
    if job.failure:
        return job.failure
    answers = job.answers
    if answers.begun != 1:
        return f"it starts {answers.begun} separate worlds instead of one of {shape.ranks} ranks"
    try:
        ranks = answers.take()
    except DamagedAnswer as error:
        return str(error)
    if len(ranks) != shape.ranks:
        return f"it starts {len(ranks)} ranks instead of {shape.ranks}"
    listed = short_names(hosts)
    for index, rank in enumerate(ranks):
        if rank["library"] != str(library.path):
            return f"{rank['host']} loads {rank['library']} instead of {library.path}"
        if hosts and is_another_host(hosts[index // shape.ppn], [rank["host"]], listed):
            landed = abridge(dict.fromkeys(rank["host"] for rank in ranks))
            return f"its ranks land on {landed} instead of {abridge(hosts[: shape.nodes])}"
        if rank["ranks_on_node"] != shape.ppn:
            return f"MPI sees {rank['ranks_on_node']} ranks on a node that has {shape.ppn}"
    return None


def short_names(hosts: Iterable[str]) -> set[str]:
    return {host.partition(".")[0] for host in hosts}


def is_another_host(expected: str, own_names: Iterable[str], listed: Set[str]) -> bool:
    """Tell whether a node that calls itself `own_names` is a `listed` host other than expected.

    An address or an alias matches no name that a node gives itself, and proves nothing.
    """
    names = short_names(own_names)
    return bool(names & listed) and not names & short_names([expected])
