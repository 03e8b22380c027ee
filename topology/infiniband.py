"""What `ibnetdiscover` prints: an InfiniBand fabric's switches, and the cable at each port."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from topology import hostlist
from topology.errors import TunerError
from topology.model import Topology
from topology.switch_tree import Switch, check_switch_count, fold_tree
from topology.units import counted

_RECORD = re.compile(r'(?:Switch|Ca|Rt)\s++\d++\s++"([SHR]-[0-9a-f]++)"', re.IGNORECASE)
_PORT = re.compile(r'\[\d++\][^"]*+"([SHR?]-[0-9a-f]++)"[^#]*+#[^"]*+"([^"]*+)"', re.IGNORECASE)
_HOST = re.compile(r"[\w.-]{1,253}", re.ASCII)
# How a description starts while no host has put its name there.
_NO_HOST = re.compile(r"MT\d{4,5}|Mellanox|QLogic|localhost(?:\..*)?|HCA-\d+|mlx\d_\d+")
_INSIDE_A_SWITCH = "Aggregation Node"  # SHARP's, which is listed as an adapter


@dataclass
class _Cables:
    """What one switch is connected to."""

    line: int
    switches: set[str] = field(default_factory=set)
    adapters: list[str] = field(default_factory=list)  # their descriptions


def parse_ibnetdiscover(text: str) -> Topology:
    """Return a fabric's topology. A host is the first word of an adapter's description."""
    fabric = _read(text)
    hosts, notes = _hosts(fabric)
    heights = _heights(fabric)
    tree = []
    for guid in sorted(heights, key=lambda guid: hosts[guid]):
        below = sorted(other for other in fabric[guid].switches if heights[other] < heights[guid])
        tree.append(Switch(guid, fabric[guid].line, ",".join(hosts[guid]), ",".join(below)))
    if any(hosts[guid] and hosts[other] for guid in heights for other in fabric[guid].switches):
        notes.append(
            "Some switches with hosts are cabled to each other, so those with fewer count as "
            "spines. If the fabric is no tree, measure it with tuner topology probe --infer."
        )
    topology = fold_tree(tree)
    return replace(topology, notes=(*topology.notes, *notes))


def _read(text: str) -> dict[str, _Cables]:
    """Return each switch's cables, by its GUID. The adapters' own records only repeat them."""
    fabric: dict[str, _Cables] = {}
    cables = None
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if record := _RECORD.match(line):
            guid, cables = record[1].upper(), None
            if guid.startswith("S"):
                cables = fabric.setdefault(guid, _Cables(number))
                check_switch_count(len(fabric))
        elif cables and line.startswith("["):
            if not (port := _PORT.match(line)):
                raise TunerError(
                    f"line {number}: this port lacks its peer or the description after #; "
                    "give the output of ibnetdiscover unchanged"
                )
            if (peer := port[1].upper()).startswith("S"):
                cables.switches.add(peer)
            elif peer.startswith("H") and _INSIDE_A_SWITCH not in port[2]:
                cables.adapters.append(port[2])
    if not fabric:
        raise TunerError("no switch's ports are listed; run ibnetdiscover without options")
    for guid, cables in fabric.items():
        if absent := cables.switches - fabric.keys():
            raise TunerError(
                f"line {cables.line}: this switch is cabled to {min(absent):.40}, which is not "
                "listed; give the whole output of ibnetdiscover"
            )
        for peer in cables.switches:
            fabric[peer].switches.add(guid)
    return fabric


def _hosts(fabric: dict[str, _Cables]) -> tuple[dict[str, list[str]], list[str]]:
    """Return each switch's hosts, and notes.

    A host counts at its first adapter, so that all hosts are placed on the same rail.
    """
    switches_of = defaultdict(list)
    nameless = 0
    adapters = [(adapter, guid) for guid in fabric for adapter in fabric[guid].adapters]
    for description, guid in sorted(adapters):
        host, *_ = description.split() or [""]
        if _HOST.fullmatch(host) and not _NO_HOST.fullmatch(host):
            switches_of[host].append(guid)
        else:
            nameless += 1
    if not switches_of:
        raise TunerError(
            "no adapter's description starts with a host's name; run rdma-ndd on the hosts, "
            "or give ibnetdiscover a --node-name-map"
        )
    hosts: dict[str, list[str]] = {guid: [] for guid in fabric}
    for host, guids in switches_of.items():
        hosts[guids[0]].append(host)
    notes = []
    if on_several := [host for host, guids in switches_of.items() if len(set(guids)) > 1]:
        notes.append(
            f"On more than one switch: {hostlist.abridge(on_several)}. Each such node counts "
            "where its first adapter is."
        )
    if nameless:
        notes.append(f"Left out for lack of a host's name: {counted(nameless, 'adapter')}.")
    return hosts, notes


def _heights(fabric: dict[str, _Cables]) -> dict[str, int]:
    """Return each switch's distance from the nearest leaf, since cables have no direction.

    A spine may hold a few hosts too, so of two neighbours only the fuller one is a leaf.
    """
    heights: dict[str, int] = {}
    for guid in sorted(fabric, key=lambda guid: (-len(fabric[guid].adapters), guid)):
        if fabric[guid].adapters and not any(peer in heights for peer in fabric[guid].switches):
            heights[guid] = 0
    reached = list(heights)
    for guid in reached:
        for peer in sorted(fabric[guid].switches):
            if peer not in heights:
                heights[peer] = heights[guid] + 1
                reached.append(peer)
    return heights
