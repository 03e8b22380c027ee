"""Find the library and the place to measure: real hosts, the emulator or only the model."""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks import emulator
from benchmarks.conformance.cases import Case
from benchmarks.conformance.driver import FailedCase, first_fault
from benchmarks.evaluators.interface import Evaluator, Point, Source
from benchmarks.evaluators.mpi import MpiEvaluator
from benchmarks.installation import InstalledMpi, loadable
from benchmarks.launch.commands import source_script
from benchmarks.launch.job import Launch
from benchmarks.launch.launchers import CustomLauncher, Launcher
from benchmarks.launch.local_ranks import napping_ranks
from benchmarks.launch.profile import Profile, load_profile, profile_environment
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.schedulers import current_job, launcher_in
from benchmarks.libraries import load_mpi
from benchmarks.preload.guard import HIDING_NOTHING
from benchmarks.preload.selector import (
    AT_ONCE_VARIABLE,
    COORDINATES_VARIABLE,
    TABLE_VARIABLE,
    TRIALS,
    ready_for_trials,
)
from topology.coordinates import format_coordinates
from topology.errors import TunerError
from topology.example import TYPICAL_NETWORK, example_dragonfly
from topology.files import scratch_folder, write_whole
from topology.locate import place
from topology.model import Network, Node, Topology
from topology.placement import Placement, Shape
from topology.sources import load_topology, parse_topology
from topology.units import counted
from tuner.messages import log
from tuner.request import Machine

_BUFFERS_PER_RANK = 6  # two of the worker's, and the library's temporary ones


@dataclass(frozen=True)
class Site:
    source: Source
    library: InstalledMpi
    launcher: Launcher
    environment: Mapping[str, str]
    thread_level: str
    profile: Profile
    allocation: ScheduledJob | None
    hosts: tuple[str, ...]  # empty if jobs run on this machine
    nodes: tuple[Node, ...]  # in rank order; empty while the hosts' switches are unknown
    network: Network  # the topology's, or an example if it gives none
    tuning_files: Mapping[str, Path] = field(default_factory=dict)  # inherited, by variable

    def placement(self, shape: Shape) -> Placement:
        return Placement(self.nodes[: shape.nodes], shape.ppn)

    def ranks_on_a_machine(self, shapes: Sequence[Shape]) -> int:
        return max(shape.ppn if self.hosts else shape.ranks for shape in shapes)

    def most_buffer_bytes(self, shapes: Sequence[Shape]) -> float:
        """Return the largest buffer that ranks have memory for, if nodes are like this machine."""
        if not self.source.launches:
            return math.inf
        ranks = self.ranks_on_a_machine(shapes)
        limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // ranks]
        for name, sharing in (("SLURM_MEM_PER_NODE", ranks), ("SLURM_MEM_PER_CPU", 1)):
            if mib := int(self.environment.get(name, 0)):
                limits.append((mib << 20) // sharing)
        return min(limits) // _BUFFERS_PER_RANK >> 20 << 20

    def evaluator(
        self,
        folder: Path | None = None,
        script: Path | None = None,
        route_of: Callable[[Point], Hashable] | None = None,
    ) -> MpiEvaluator:
        start = partial(self.launch, folder=folder, script=script)
        return MpiEvaluator(self.library, start, self.source, self.thread_level, route_of)

    def first_fault(
        self,
        shape: Shape,
        folder: Path,
        script: Path,
        cases: Iterable[Case],
        running: Evaluator | None = None,
    ) -> FailedCase | None:
        """Make these calls under the script's settings, up to the first that fails.

        They go on in the launch of a `running` evaluator, which must have those settings too.
        """
        launches = partial(self.launch, shape, {}, folder, script, is_timed=False)
        job = running.handed_over() if isinstance(running, MpiEvaluator) else None
        return first_fault(launches, shape.ranks, self.thread_level, cases, job)

    @contextmanager
    def launch(
        self,
        shape: Shape,
        variables: Mapping[str, str],
        folder: Path | None = None,
        script: Path | None = None,
        is_timed: bool = True,
    ) -> Iterator[Launch]:
        """Prepare a launch under `script`, with its coordinates in `folder`, which the nodes see.

        Where nothing is timed, emulated nodes do without their network's delays.
        """
        with ExitStack() as stack:
            environment, emulation = {**self.environment, **self.library.timing_variables}, None
            environment |= HIDING_NOTHING
            if self.source is Source.EMULATED:
                if is_timed:
                    network = emulator.emulate(self.placement(shape), self.network)
                    emulation = stack.enter_context(network)
                environment |= emulation.environment if emulation else napping_ranks()
                environment |= self.library.pretended_nodes(shape)
            if script:
                environment = source_script(script, environment)
            environment |= {AT_ONCE_VARIABLE: "1", **variables}
            if variables or COORDINATES_VARIABLE in environment:
                scratch = stack.enter_context(scratch_folder(folder))
                coordinates = scratch / "coordinates.txt"
                write_whole(coordinates, format_coordinates(self.placement(shape), spare=False))
                environment[COORDINATES_VARIABLE] = str(coordinates)
                if variables.get(TABLE_VARIABLE) == TRIALS:
                    environment = ready_for_trials(self.library, scratch, environment)
            hosts = self.hosts[: shape.nodes]
            yield Launch(self.launcher.command(shape, hosts), environment, hosts, emulation)


def open_site(
    machine: Machine,
    shapes: Sequence[Shape],
    topology: Topology | None = None,
    fallback: Topology | None = None,
    library: InstalledMpi | None = None,
) -> Site:
    """Find the hosts, the library and the launcher. With no shapes, every host is taken.

    `fallback` is the topology to emulate or model if no other is given.
    """
    profile = load_profile(machine.profile)
    for warning in profile.warnings:
        log.warning(warning)
    if machine.topology:
        topology = load_topology(machine.topology)
        for note in topology.notes:
            log.info(note)
    inherited = profile_environment(profile, os.environ)
    library = library or load_mpi(inherited)
    environment = loadable(library.path, without_overrides(library, inherited))
    allocation = current_job(environment)
    available = machine.hosts or (allocation.hosts if allocation else ())
    node_count = max((shape.nodes for shape in shapes), default=len(available))
    is_real = available or machine.launcher or node_count <= 1
    source = machine.source or (Source.MEASURED if is_real else Source.EMULATED)
    if source.is_real:
        hosts = _take_hosts(available, node_count)
        nodes = locate_hosts(hosts, topology, allocation) if len(hosts) > 1 else _lone_node(hosts)
    else:
        hosts, allocation = (), None
        if source is Source.EMULATED:
            library.pretended_nodes(shapes[0])  # raises now if the library cannot be emulated
        topology = _modelled_topology(source, shapes, topology or fallback)
        nodes = topology.nodes[:node_count]
    launcher: Launcher
    if not source.launches:
        launcher = CustomLauncher("")
    elif source is Source.EMULATED:
        launcher = library.emulating_launcher()
    else:
        launcher = _real_launcher(machine, shapes, library, allocation, profile, environment)
    return Site(
        source=source,
        library=library,
        launcher=launcher,
        environment=environment,
        thread_level=machine.thread_level,
        profile=profile,
        allocation=allocation,
        hosts=hosts,
        nodes=nodes,
        network=(topology and topology.network) or TYPICAL_NETWORK,
        tuning_files=library.tuning_files_in(inherited),
    )


def without_overrides(library: InstalledMpi, environment: Mapping[str, str]) -> dict[str, str]:
    if forcing := library.forcing_in(environment):
        log.warning(
            f"measuring without the inherited {', '.join(forcing)}; unset them in tuned jobs too"
        )
    found = library.overrides_in(environment)
    return {name: value for name, value in environment.items() if name not in found}


def locate_hosts(
    hosts: Sequence[str], topology: Topology | None, allocation: ScheduledJob | None
) -> tuple[Node, ...]:
    """Place the hosts by the user's topology, or else Slurm's. Return none if neither tells."""
    if topology:
        return place(topology, hosts)
    if allocation and (text := allocation.topology_text()):
        try:
            return place(parse_topology(text, "scontrol show topology"), hosts)
        except TunerError as error:
            log.warning(f"Slurm's topology is of no use: {error}")
    return ()


def _lone_node(hosts: Sequence[str]) -> tuple[Node, ...]:
    return (Node(hosts[0] if hosts else os.uname().nodename, 0, 0),)


def _take_hosts(available: Sequence[str], node_count: int) -> tuple[str, ...]:
    if not available and node_count != 1:
        raise TunerError(
            "there are no nodes to measure on; give --hosts, or run in a Slurm allocation "
            "(salloc, or tuner submit) or a PBS job"
        )
    if available and len(available) < node_count:
        raise TunerError(
            f"{node_count} nodes are needed, but there are only {len(available)}; "
            "give more hosts, or allocate more"
        )
    return tuple(available[:node_count])


def _modelled_topology(source: Source, shapes: Sequence[Shape], given: Topology | None) -> Topology:
    node_count = max(shape.nodes for shape in shapes)
    if source is Source.EMULATED:
        emulator.check_limit(max(shapes, key=lambda shape: shape.ranks))
    topology = given or example_dragonfly(node_count)
    if not given:
        log.info(
            f"No --topology: using the example dragonfly ({counted(node_count, 'node')}, "
            f"{counted(topology.switch_count, 'switch')}, "
            f"{counted(topology.group_count, 'group')})."
        )
    elif not given.network:
        log.warning("the topology gives no latencies, so a typical InfiniBand network's are used")
    if len(topology.nodes) < node_count:
        raise TunerError(
            f"the topology has {len(topology.nodes)} nodes, too few for --nodes {node_count}"
        )
    return topology


def _real_launcher(
    machine: Machine,
    shapes: Sequence[Shape],
    library: InstalledMpi,
    allocation: ScheduledJob | None,
    profile: Profile,
    environment: Mapping[str, str],
) -> Launcher:
    ppn = max((shape.ppn for shape in shapes), default=1)
    cores = len(os.sched_getaffinity(0))
    is_crowded = not allocation and not machine.hosts and ppn > cores
    if is_crowded:
        log.warning(f"{ppn} ranks outnumber this machine's {cores} cores, so timings will mislead")
    if allocation and (warning := allocation.crowding_warning(ppn)):
        log.warning(warning)
    if machine.launcher:
        return CustomLauncher(machine.launcher)
    if allocation:
        return launcher_in(allocation, library, profile, environment, machine.proven_launcher)
    return library.mpiexec("none" if is_crowded else "core")
