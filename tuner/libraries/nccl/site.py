"""A GPU cluster as a site: getting to know its NCCL, making that read a file, and timing it."""

import os
import re
import shutil
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.nccl import setting
from benchmarks.evaluators.interface import JobLost, Point, Source
from benchmarks.launch.commands import source_script
from benchmarks.launch.gpu_modes import read_gpu_modes
from benchmarks.launch.profile import Profile, load_profile, profile_environment
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.launch.slurm.allocation import current_allocation
from benchmarks.launch.slurm.launchers import srun_launcher
from benchmarks.nccl.evaluator import NcclEvaluator
from benchmarks.nccl.plugin import SITE_PLUGIN_VARIABLE, build_plugin
from benchmarks.nccl.programs import Programs, Sweep, sweeps_over
from benchmarks.nccl.results import PROGRAMS, Log
from benchmarks.nccl.trace import Trace
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from topology.model import Node
from topology.placement import Shape
from topology.units import format_size
from tuner.cluster.site import locate_hosts
from tuner.messages import log
from tuner.plan import Plan
from tuner.request import Request
from tuner.storage.records import NCCL_DEFAULTS, NCCL_SETUP, SETUP, NcclDefaults, NcclSetup, Setup
from tuner.storage.same_run import continued
from tuner.storage.store import Store
from tuning_json.nccl import FILE_NAME, FILE_VARIABLE, MAX_BYTES, PLUGIN_VARIABLE, format_csv
from tuning_json.table import Rule

_MPI_TYPES = (None, "pmix", "pmi2")  # None is the site's default
_ONE_SIZE = Sweep(512, 512)  # too small for the library to choose the simple protocol unasked
_LARGE_SIZE = Sweep(1 << 30, 1 << 30)
# The first would take the library's messages away, the others split the ranks into several jobs.
_DISTURBING = ("NCCL_DEBUG_FILE", "NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK")
PLUGIN_NAME = "libnccl-tuner-mpi-tuner.so"
FORCING_VARIABLES = ("NCCL_ALGO", "NCCL_PROTO", "RCCL_OVERRIDE_ALGO", "RCCL_OVERRIDE_PROTO")
_SURVEYED_PLUGIN = re.compile(rf"\b{PLUGIN_VARIABLE}=(.*?)(?= [NR]CCL_\w+=|$)")


@dataclass(frozen=True)
class GpuSite:
    programs: Programs
    setup: Setup
    nccl: NcclSetup
    channels: Mapping[Shape, int | None]
    # How long the default's launches take, by which all evaluators tell a hang.
    _default_s: dict[tuple[Shape, str], float] = field(default_factory=dict)

    source = Source.MEASURED

    @property
    def allocation(self) -> ScheduledJob:
        return self.programs.allocation

    def evaluator(
        self,
        folder: Path,
        script: Path | None = None,
        route_of: Callable[[Point], Hashable] | None = None,
    ) -> NcclEvaluator:
        variables = _set_by(script) if script else {}
        ask = partial(asking_by_file, self.nccl, folder)
        return NcclEvaluator(
            self.programs, self.setup.sizes, variables, ask, default_s=self._default_s
        )

    def choices(self, script: Path, collective: str, shape: Shape) -> dict[int, Candidate]:
        """Return what the library runs at each size under the script's settings."""
        choices: dict[int, Candidate] = {}
        for sweep in set(sweeps_over(self.setup.sizes).values()):
            with suppress(JobLost):  # verification meets the same failure, and records it
                _, trace = self.programs.trace(collective, shape, sweep, _set_by(script))
                if not trace.rows_read:
                    raise TunerError(
                        "the tuner plugin did not read the file; let the ranks see the run's "
                        "folder, and run the command again"
                    )
                choices |= trace.choices
        return choices


def _set_by(script: Path) -> dict[str, str]:
    return {name: value for name, value in source_script(script, {}).items() if "TUNER" in name}


@contextmanager
def asking_by_file(
    nccl: NcclSetup, folder: Path, candidate: Candidate, shape: Shape
) -> Iterator[Mapping[str, str]]:
    """Yield the variables that ask for a candidate through a file of one row.

    NCCL's own variables can force what a file cannot get, such as LL128 where it is unsafe.
    """
    rule = Rule(candidate, shape.nodes, shape.nodes, shape.ppn, 0, MAX_BYTES)
    with scratch_folder(folder) as scratch:
        text = format_csv([rule], nccl.flavour, "no", nccl.node_counts)
        write_whole(scratch / FILE_NAME, text)
        shutil.copy(build_plugin(), scratch / PLUGIN_NAME)
        yield _variables_to_read(scratch)


class FileIgnored(TunerError):
    """No tuning file takes effect here, so a search would be of no use."""


def survey(request: Request, store: Store) -> GpuSite:
    allocation = current_allocation(os.environ)
    assert allocation and request.machine.profile, "outside a job, the command queues itself"
    profile = _unbound(load_profile(request.machine.profile))
    for warning in profile.warnings:
        log.warning(warning)
    environment = _without_overrides(profile_environment(profile, os.environ))
    largest = max(request.shapes)
    hosts = allocation.hosts[: largest.nodes]
    srun = srun_launcher(allocation, profile, environment)
    srun.command(largest, hosts)  # refuses an allocation that is too small
    modes = read_gpu_modes(srun, hosts, profile, environment)
    programs, first, trace = _form_one_job(Programs(allocation, profile, environment), request)
    library = first.library or ("rccl" if modes else "nccl")
    settings = sorted(
        f"{name}={value}"
        for name, value in environment.items()
        if name.startswith(("NCCL_", "RCCL_")) and not name.startswith("NCCL_DEBUG")
    )
    facts = {
        "library": f"{library.upper()} {trace.version or 'of unknown version'}",
        "GPU": ", ".join(sorted({device.model for device in first.devices})),
        **({"GPU mode": modes} if modes else {}),
        "settings": " ".join(settings) or "none",
        "binding": srun.binding,
    }
    nodes = locate_hosts(hosts, None, allocation) or tuple(Node(host, 0, 0) for host in hosts)
    setup = Setup(Source.MEASURED, facts, request.shapes, request.sizes, nodes)
    if stored := store.last(SETUP):
        setup = continued(stored, setup, request.out)
    _check_memory(first, request)
    nccl = NcclSetup(library, has_own_tuner=trace.has_tuner)
    if fault := _file_fault(programs, nccl, request, trace.nodes):
        raise FileIgnored(
            f"a tuning file has no effect, so nothing was timed: {fault}; use NCCL or RCCL 2.22 or "
            "later, and let the ranks see the run's folder"
        )
    if setup is not stored:
        store.add(SETUP, setup)
    watched = _watch(programs, request, store)
    counts = {each.shape: each.nodes for each in watched if each.nodes}
    nccl = replace(nccl, node_counts=tuple(counts.items()))
    channels = {each.shape: each.channels for each in watched if each.channels}
    if nccl != store.last(NCCL_SETUP):
        store.add(NCCL_SETUP, nccl)
    return GpuSite(programs, setup, nccl, channels)


def _unbound(profile: Profile) -> Profile:
    """Turn binding off unless the profile sets it, since NCCL's proxy thread needs its own core."""
    if "cpu_bind" in profile.slurm.model_fields_set:
        return profile
    slurm = profile.slurm.model_copy(update={"cpu_bind": "none"})
    return profile.model_copy(update={"slurm": slurm})


def _widest(request: Request) -> Shape:
    return max(request.shapes, key=lambda shape: shape.ranks)


def _without_overrides(environment: Mapping[str, str]) -> dict[str, str]:
    """Remove the variables that choose algorithms. A site's own plugin stays in the default."""
    if found := [name for name in (*FORCING_VARIABLES, FILE_VARIABLE) if name in environment]:
        log.warning(f"measuring without {', '.join(found)}; unset them in tuned jobs too")
    kept = _without_export(environment)
    return {n: value for n, value in kept.items() if n not in (*found, *_DISTURBING)}


def _form_one_job(programs: Programs, request: Request) -> tuple[Programs, Log, Trace]:
    """Find an srun --mpi that forms one job. Under a wrong one, each rank runs alone, and fast."""
    profile, collective = programs.profile, request.collectives[0]
    largest = _widest(request)
    sweep = Sweep(request.sizes[-1], request.sizes[-1])
    faults = []
    for mpi in [profile.slurm.mpi] if profile.slurm.mpi not in (None, "mpiexec") else _MPI_TYPES:
        slurm = profile.slurm.model_copy(update={"mpi": mpi})
        tried = replace(programs, profile=profile.model_copy(update={"slurm": slurm}))
        try:
            return tried, *tried.trace(collective, largest, sweep, {})
        except JobLost as failure:
            faults.append(f"  srun{f' --mpi={mpi}' if mpi else ''}: {failure}")
    advice = (
        f"{PROGRAMS[collective]} does not run as one job of {largest.ranks} ranks; check "
        "nccl.tests_folder and slurm.mpi in the profile, and that it was built with MPI=1"
    )
    raise TunerError("\n".join([advice, *faults]))


def _check_memory(first: Log, request: Request) -> None:
    """Refuse a size that does not fit the GPUs, which nccl-tests would silently lower."""
    most_bytes = max(row.size_bytes for row in first.rows)
    if most_bytes < request.sizes[-1]:
        raise TunerError(
            "--sizes: these GPUs have memory for messages of at most "
            f"{format_size(most_bytes >> 20 << 20)}"
        )


def _watch(programs: Programs, request: Request, store: Store) -> list[NcclDefaults]:
    """Learn how many channels and nodes the library counts on each layout."""
    collective = request.collectives[0]
    for shape in sorted(set(request.shapes) - {each.shape for each in store.all(NCCL_DEFAULTS)}):
        try:
            _, trace = programs.trace(collective, shape, _ONE_SIZE, {})
        except JobLost as failure:
            raise TunerError(
                f"{PROGRAMS[collective]} fails on {shape} with nothing forced ({failure}); "
                "mend that first"
            ) from failure
        store.add(NCCL_DEFAULTS, NcclDefaults(shape, trace.channels, trace.nodes))
    return store.all(NCCL_DEFAULTS)


def _file_fault(
    programs: Programs, nccl: NcclSetup, request: Request, nodes: int | None
) -> str | None:
    """Try a tuning file, and return why it had no effect. The library itself would not say."""
    collective, shape = request.collectives[0], _widest(request)
    nccl = replace(nccl, node_counts=((shape, nodes or shape.nodes),))
    plain = setting(collective, "ring", "simple")
    # Beyond 8 ranks, a small allreduce can cost so much by ring that the plugin takes it for FP8.
    sweep = _LARGE_SIZE if collective == "allreduce" and shape.ranks > 8 else _ONE_SIZE
    try:
        with asking_by_file(nccl, request.out, plain, shape) as variables:
            _, trace = programs.trace(collective, shape, sweep, variables, on_every_node=True)
    except JobLost as failure:
        return f"a launch with the tuner plugin failed ({failure})"
    if len(trace.rows_read) < shape.nodes:
        said = f" ({trace.tuner_fault})" if trace.tuner_fault else ""
        return (
            f"the tuner plugin was not loaded, or found no file, on "
            f"{shape.nodes - len(trace.rows_read)} of {shape.nodes} nodes{said}"
        )
    if trace.choices and plain not in trace.choices.values():
        return f"the library read a row for {shape}, and did not follow it"
    return None


def _variables_to_read(folder: Path) -> dict[str, str]:
    return {PLUGIN_VARIABLE: str(folder / PLUGIN_NAME), FILE_VARIABLE: str(folder / FILE_NAME)}


def variables_of(
    setup: Setup, plan: Plan, folder: Path, inherited: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the variables that load an export: none if it has no rule.

    They pass on the site's own plugin: the one that a job inherits, or else the surveyed one.
    """
    if not plan.rules:
        return {}
    surveyed = _SURVEYED_PLUGIN.search(setup.environment.get("settings", ""))
    site = _site_plugin(inherited or {}) or (surveyed and surveyed[1])
    return _variables_to_read(folder) | ({SITE_PLUGIN_VARIABLE: site} if site else {})


def _without_export(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment as it was before a tuning file was loaded into it."""
    ours = (PLUGIN_VARIABLE, FILE_VARIABLE, SITE_PLUGIN_VARIABLE)
    kept = {name: value for name, value in environment.items() if name not in ours}
    site = _site_plugin(environment)
    return kept | ({PLUGIN_VARIABLE: site} if site else {})


def _site_plugin(environment: Mapping[str, str]) -> str | None:
    is_tuned = FILE_VARIABLE in environment
    return environment.get(SITE_PLUGIN_VARIABLE if is_tuned else PLUGIN_VARIABLE)
