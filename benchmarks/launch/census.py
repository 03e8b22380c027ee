"""Finding out, with a tiny job, whether a launcher and a library belong together."""

from collections.abc import Mapping, Sequence

from benchmarks.installation import InstalledMpi
from benchmarks.launch.commands import module_command
from benchmarks.launch.hostnames import is_another_host, short_names
from benchmarks.launch.launchers import Launcher
from benchmarks.launch.starting import run_launch
from benchmarks.sonames import loadable
from benchmarks.worker.answers import DamagedAnswer
from topology.hostlist import abridge
from topology.placement import Shape

CENSUS_COMMAND = module_command("benchmarks.worker.census")


def trial_shape(hosts: Sequence[str]) -> Shape:
    """The smallest job that talks both within and between nodes."""
    return Shape(2 if len(hosts) > 1 else 1, 2)


def launch_fault(
    launcher: Launcher,
    library: InstalledMpi,
    shape: Shape,
    hosts: Sequence[str],
    environment: Mapping[str, str],
) -> str | None:
    """What keeps this launcher from forming one world of this library's ranks on these hosts."""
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
