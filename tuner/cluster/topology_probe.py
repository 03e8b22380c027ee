"""Measure every level of the hosts' network, for `tuner topology probe`."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from benchmarks.evaluators.mpi import MpiEvaluator
from topology.errors import TunerError
from topology.infer import infer_topology
from topology.model import Link, Network, ProtocolStep, Topology
from topology.placement import Placement, Shape
from tuner.cluster.probe import fit_network
from tuner.cluster.site import Site, open_site
from tuner.messages import log
from tuner.request import Machine

_PING_BYTES = 8


def probe_topology(machine: Machine, ppn: int, infer: bool) -> Topology:
    if infer and machine.topology:
        raise TunerError("--infer and --topology both give the switches; keep one")
    site = open_site(machine, shapes=())
    if len(site.hosts) * ppn < 2:
        raise TunerError("one rank has no one to talk to; give more nodes, or --ppn 2")
    with closing(site.evaluator()) as evaluator:
        structure = _structure(site, evaluator, machine, infer)
        placement = Placement(structure.nodes, ppn)
        log.info("Measuring each level's latency and bandwidth.")
        network = fit_network(evaluator.traffic(placement.shape), placement, quick=False)
    notes = [
        f"Measured with {site.library} on {placement.shape} ranks. A level that "
        "these nodes lack repeats its neighbour, and reduction_rate is assumed."
    ]
    if ppn == 1:
        notes.append("same_node is the example dragonfly's; --ppn 2 measures it.")
    return Topology(structure.nodes, _rounded(network), (*structure.notes, *notes))


def _structure(site: Site, evaluator: MpiEvaluator, machine: Machine, infer: bool) -> Topology:
    if site.nodes and (not infer or len(site.hosts) == 1):
        source = machine.topology.name if machine.topology else "Slurm"
        notes = (f"Switches and groups are from {source}.",) if len(site.hosts) > 1 else ()
        return Topology(site.nodes, notes=notes)
    log.info(f"Timing pairs of the {len(site.hosts)} nodes to find their switches.")
    traffic = evaluator.traffic(Shape(len(site.hosts)))
    return infer_topology(site.hosts, partial(traffic.ping_us, size_bytes=_PING_BYTES))


def _rounded(network: Network) -> Network:
    """Round the network's figures to the three digits that a measurement can give."""

    def short(value: float) -> float:
        return float(f"{value:.3g}")

    links = (Link(short(k.latency_us), short(k.bandwidth_bytes_per_us)) for k in network.links)
    steps = (ProtocolStep(s.above_bytes, short(s.extra_latencies)) for s in network.protocol_steps)
    return replace(
        network,
        links=tuple(links),
        send_overhead_us=short(network.send_overhead_us),
        protocol_steps=tuple(steps),
    )
