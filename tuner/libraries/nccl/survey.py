"""Getting to know a GPU cluster: how a job starts, its library, and whether that reads a file."""

import os
from collections.abc import Mapping
from dataclasses import replace

from algorithms.nccl import setting
from benchmarks.evaluators.interface import JobLost, Source
from benchmarks.launch.gpu_modes import read_gpu_modes
from benchmarks.launch.profile import Profile, load_profile, profile_environment
from benchmarks.launch.slurm.allocation import current_allocation
from benchmarks.launch.slurm.launchers import srun_launcher
from benchmarks.nccl.programs import Programs, Sweep
from benchmarks.nccl.results import PROGRAMS, Log
from benchmarks.nccl.trace import Trace
from topology.errors import TunerError
from topology.model import Node
from topology.placement import Shape
from topology.units import format_size
from tuner.cluster.site import locate_hosts
from tuner.libraries.nccl.export import (
    FORCING_VARIABLES,
    without_export,
)
from tuner.libraries.nccl.site import GpuSite, asking_by_file
from tuner.messages import log
from tuner.request import Request
from tuner.storage.records import NCCL_DEFAULTS, NCCL_SETUP, SETUP, NcclDefaults, NcclSetup, Setup
from tuner.storage.same_run import continued
from tuner.storage.store import Store
from tuning_json.nccl import FILE_VARIABLE

_MPI_TYPES = (None, "pmix", "pmi2")  # None is the site's default
_ONE_SIZE = Sweep(512, 512)  # too small for the library to choose the simple protocol unasked
_LARGE_SIZE = Sweep(1 << 30, 1 << 30)
# The first would take the library's messages away, the others split the ranks into several jobs.
_DISTURBING = ("NCCL_DEBUG_FILE", "NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK")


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
    _check_file_works(programs, nccl, request, trace.nodes)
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
    """Unless the profile binds: the library's proxy thread spins, and needs a core of its own."""
    if "cpu_bind" in profile.slurm.model_fields_set:
        return profile
    slurm = profile.slurm.model_copy(update={"cpu_bind": "none"})
    return profile.model_copy(update={"slurm": slurm})


def _widest(request: Request) -> Shape:
    return max(request.shapes, key=lambda shape: shape.ranks)


def _without_overrides(environment: Mapping[str, str]) -> dict[str, str]:
    """A site's own tuner plugin stays, as a part of the default."""
    if found := [name for name in (*FORCING_VARIABLES, FILE_VARIABLE) if name in environment]:
        log.warning(f"measuring without {', '.join(found)}; unset them in tuned jobs too")
    kept = without_export(environment)
    return {n: value for n, value in kept.items() if n not in (*found, *_DISTURBING)}


def _form_one_job(programs: Programs, request: Request) -> tuple[Programs, Log, Trace]:
    """Under the wrong --mpi, each rank runs alone and reports splendid times."""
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
    """The programs lower a size that does not fit."""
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


def _check_file_works(
    programs: Programs, nccl: NcclSetup, request: Request, counted_nodes: int | None
) -> None:
    shape = _widest(request)
    nccl = replace(nccl, node_counts=((shape, counted_nodes or shape.nodes),))
    if fault := _file_fault(programs, nccl, request, shape):
        raise FileIgnored(
            f"a tuning file has no effect, so nothing was timed: {fault}; use NCCL or RCCL 2.22 or "
            "later, and let the ranks see the run's folder"
        )


def _file_fault(programs: Programs, nccl: NcclSetup, request: Request, shape: Shape) -> str | None:
    """A library that finds no plugin, or a plugin no file, goes on in silence."""
    collective = request.collectives[0]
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
