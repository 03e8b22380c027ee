"""Getting to know a site before a search."""

import hashlib
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from algorithms.collectives import COLLECTIVES, sizes_for
from benchmarks.launch.gpu_modes import read_gpu_modes
from benchmarks.launch.schedulers import current_job
from benchmarks.preload.selector import build_selector
from topology.errors import TunerError
from topology.infer import infer_topology
from topology.model import Network, Topology
from topology.placement import Shape
from topology.units import counted, format_size
from tuner.cluster.health import warn_about_slow_nodes
from tuner.cluster.probe import fit_network
from tuner.cluster.site import Site, open_site
from tuner.messages import log
from tuner.request import BACKENDS, Machine, Request
from tuner.storage.records import SETUP, MpiSetup, Setup
from tuner.storage.same_run import continued
from tuner.storage.store import Kind, Store

R = TypeVar("R")


def site_to_search_on(request: Request) -> Site:
    """Open the request's site, and refuse what can be refused before the run has a folder."""
    site = open_site(request.machine, request.shapes, request.topology, library=request.installed)
    _check_memory(site, request)
    if request.policy.selector:
        build_selector(site.library)  # so that a missing compiler shows before any measuring
    return site


def surveyed(
    request: Request,
    site: Site,
    store: Store,
    kind: Kind[R],
    record: Callable[[Machine, Network, Network], R],
    baseline: str = "built-in",
) -> tuple[Site, Setup, R]:
    """Place the hosts, probe their network and store both. A resumed run keeps what it found.

    `record` makes the library's own, given the described and the fitted network.
    """
    stored = store.last(SETUP)
    is_example = not (site.source.is_real or request.topology or request.machine.topology)
    if stored and is_example and len(stored.nodes) == len(site.nodes):
        site = replace(site, nodes=stored.nodes)  # a folder goes on with the nodes it began with
    site = _located(site, stored, request.out)
    environment, scope = _environment(site, baseline), (request.shapes, request.sizes)
    setup = Setup(site.source, environment, *scope, site.nodes, request.most_buffer_bytes)
    setup = replace(setup, large_sizes=stored.large_sizes) if stored else setup
    is_surveyed = stored and continued(stored, setup, request.out) is stored
    if stored and is_surveyed and (own := store.last(kind)):
        return site, stored, own
    if site.allocation and site.library.is_wheel:
        log.warning(
            f"the library being tuned is {site.library.name}'s wheel; if your programs use the "
            "site's MPI, uninstall the wheel or set MPI4PY_LIBMPI"
        )
    fitted = _fitted_network(site, request)
    launcher = str(site.launcher) if site.allocation else None
    machine = replace(request.machine, backend=None, proven_launcher=launcher)
    own = record(machine, site.network, fitted)
    store.add(kind, own)
    store.add(SETUP, setup)
    return site, setup, own


def site_to_verify_on(setup: Setup, mpi: MpiSetup, given: Machine, folder: Path) -> Site:
    """Open the site of a run, except where the command or a new allocation says otherwise."""
    stored = mpi.machine
    if given.source and not given.source.launches:
        raise TunerError("the model verifies nothing; choose --backend mpi or emulated")
    is_elsewhere = given.backend or given.hosts or given.launcher or current_job(os.environ)
    backend = {source: name for name, source in BACKENDS.items() if source.launches}.get(
        setup.source
    )
    machine = Machine(
        given.backend if is_elsewhere else backend,
        given.hosts if is_elsewhere else stored.hosts,
        given.launcher or stored.launcher,
        given.profile or stored.profile,
        given.topology or (stored.topology if setup.source.is_real else None),
        stored.thread_level,
    )
    searched = Topology(setup.nodes, mpi.described_network)
    site = open_site(machine, setup.shapes, fallback=searched)
    loaded, tuned = site.library, mpi.installed
    if loaded.name != tuned.name:
        raise TunerError(f"{folder} tuned {tuned}, but {loaded.path} is {loaded}", "load that one")
    if loaded.build != tuned.build:
        log.warning(f"the run tuned another build of {tuned.name} than {loaded.path}")
    return _located(site, setup, folder)


def _fitted_network(site: Site, request: Request) -> Network:
    if not site.source.launches:
        return site.network
    if not site.source.is_real and (known := site.library.emulated(site.network)):
        return known
    largest = max(request.shapes, key=lambda shape: shape.ranks)
    with closing(site.evaluator(request.out)) as evaluator:
        session = evaluator.traffic(largest)
        if site.hosts:
            warn_about_slow_nodes(session, site.placement(largest))
        return fit_network(session, site.placement(largest), quick=True)


def _located(site: Site, earlier: Setup | None, folder: Path) -> Site:
    """Place hosts that no topology describes, by an earlier run's or else by their latencies."""
    if site.nodes:
        return site
    if earlier and tuple(node.name for node in earlier.nodes) == site.hosts:
        return replace(site, nodes=earlier.nodes)
    with closing(site.evaluator(folder)) as evaluator:
        session = evaluator.traffic(Shape(len(site.hosts)))
        topology = infer_topology(site.hosts, partial(session.ping_us, size_bytes=8))
    log.info(
        f"No --topology: latencies show {counted(topology.switch_count, 'switch')} "
        f"in {counted(topology.group_count, 'group')}."
    )
    return replace(site, nodes=topology.nodes)


def _check_memory(site: Site, request: Request) -> None:
    """Refuse sizes that do not fit in memory."""
    most_ranks = max(shape.ranks for shape in request.shapes)
    ranks = site.ranks_on_a_machine(request.shapes)
    buffer_bytes = site.most_buffer_bytes(request.shapes)
    for name in request.collectives:
        most_bytes = buffer_bytes / COLLECTIVES[name].buffer_bytes(1, most_ranks)
        if max(sizes_for(name, request.sizes, most_ranks, request.most_buffer_bytes)) > most_bytes:
            raise TunerError(
                f"--sizes: for {name}, {ranks} ranks on one machine have memory for messages "
                f"of at most {format_size(int(most_bytes))}"
            )


def _environment(site: Site, baseline: str) -> dict[str, str]:
    facts = {
        "library": f"{site.library}, build {site.library.build}",
        "baseline": baseline,
        "thread level": site.thread_level,
    }
    if not site.source.is_real:
        return facts | {"network": digest(site.network)}
    settings = [f"{n}={site.environment[n]}" for n in site.library.transport_in(site.environment)]
    facts["transport"] = " ".join(settings) or "the library's own choice"
    facts["binding"] = site.launcher.binding
    if modes := read_gpu_modes(site.launcher, site.hosts, site.profile, site.environment):
        facts["GPU mode"] = modes
    return facts


def digest(value: object) -> str:
    return f"digest {hashlib.sha256(repr(value).encode()).hexdigest()[:12]}"
