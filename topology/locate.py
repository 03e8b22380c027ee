"""Finding a job's hosts in a topology."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from topology import hostlist
from topology.errors import TunerError
from topology.layout import has_names
from topology.model import Node, Topology

_ADDRESS = re.compile(r"[0-9.]+")


def place(topology: Topology, hosts: Sequence[str]) -> tuple[Node, ...]:
    """Return the node of each host, in the hosts' order and under the host's own spelling."""
    find = _by_name if has_names(topology.nodes) else _in_order
    nodes = find(topology, hosts)
    return tuple(replace(nodes[host], name=host) for host in hosts)


def _in_order(topology: Topology, hosts: Sequence[str]) -> dict[str, Node]:
    distinct = dict.fromkeys(hosts)
    if len(distinct) > len(topology.nodes):
        raise TunerError(
            f"the topology has {len(topology.nodes)} nodes, too few for {len(distinct)} hosts; "
            "give one that describes them all"
        )
    return dict(zip(distinct, topology.nodes, strict=False))


def _by_name(topology: Topology, hosts: Sequence[str]) -> dict[str, Node]:
    exact = {node.name: node for node in topology.nodes}
    by_short_name = defaultdict(list)
    for node in topology.nodes:
        by_short_name[_labels(node.name)[0]].append(node)
    found = {}
    for host in hosts:
        if host in exact:
            found[host] = exact[host]
            continue
        matches = [node for node in by_short_name[_labels(host)[0]] if _same_host(host, node.name)]
        if len(matches) > 1:
            raise TunerError(
                f"host '{host}' could be '{matches[0].name}' or '{matches[1].name}' "
                "in the topology; give its full name"
            )
        if matches:
            found[host] = matches[0]
    if lacking := [host for host in dict.fromkeys(hosts) if host not in found]:
        raise TunerError(
            f"the topology has no host {hostlist.abridge(lacking)} "
            f"(it has {hostlist.abridge(exact)}); give one that names this job's hosts"
        )
    return found


def _same_host(name: str, other: str) -> bool:
    """Tell whether two names differ only in how much of the domain they give."""
    return all(a == b for a, b in zip(_labels(name), _labels(other), strict=False))


def _labels(name: str) -> list[str]:
    return [name] if _ADDRESS.fullmatch(name) else name.lower().rstrip(".").split(".")
