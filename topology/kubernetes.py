"""The output of `kubectl get nodes -o json`, with a cloud's or Topograph's topology labels."""

import re
from typing import Any

import orjson

from topology import hostlist
from topology.errors import TunerError
from topology.layout import check_node_count, nest, nodes_of
from topology.model import Topology

MAX_VALUES = 10_000_000

# Each list runs from the top of the network down. To MPI, nodes on one GKE host are still apart.
_LABELS = (
    [f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock")],
    [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)],
    [f"oci.oraclecloud.com/rdma.{x}_id" for x in ("hpc_island", "network_block", "local_block")],
    # Topograph has renamed its labels twice. The newest come first.
    [f"fabric.topograph.run/tier-{tier}" for tier in reversed(range(8))],
    [f"network.topology.nvidia.com/{level}" for level in ("core", "spine", "leaf")],
    [f"network.topology.nvidia.com/{level}" for level in ("datacenter", "spine", "block")],
)
_UNKNOWN = (None, "", "no-imds-data")  # the last is OKE's word for a place that it cannot tell
_NAME = re.compile(r"[\w.-]{1,253}", re.ASCII)


def parse_kubernetes(text: str) -> Topology:
    """Return the nodes' topology: the lowest label is the switch, and the one above the group."""
    labels_of = _labels_by_node(text)
    places = []
    unlabelled = []
    used: list[str] = []
    for name, labels in labels_of.items():
        found = ([key for key in scheme if labels.get(key) not in _UNKNOWN] for scheme in _LABELS)
        keys = max(found, key=len)
        if not keys:
            unlabelled.append(name)
            continue
        *above, switch = (str(labels[key]) for key in keys)
        places.append(("\n".join(above), switch, name))
        used = max(used, keys, key=len)
    if not places:
        raise TunerError(
            "no node has the labels of GKE, AWS, OKE or Topograph that give its switch; "
            "measure the network with tuner topology probe"
        )
    grouping = f"each {used[-2]} is a group" if len(used) > 1 else "all form one group"
    notes = [f"Each {used[-1]} is a switch, and {grouping}."]
    if len(used) > 2:
        notes.append("All paths through the layers above count as 'across groups'.")
    if unlabelled:
        notes.append(f"Left out for lack of topology labels: {hostlist.abridge(unlabelled)}.")
    return Topology(nodes_of(nest(places)), notes=tuple(notes))


def _labels_by_node(text: str) -> dict[str, dict[str, Any]]:
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        raise TunerError(f"more JSON values than the limit of {MAX_VALUES:,}; select fewer nodes")
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise TunerError(
            f"line {error.lineno}: not valid JSON ({error.msg}); "
            "save the output of kubectl get nodes -o json again"
        ) from error
    items = document.get("items", [document])
    labels_of: dict[str, dict[str, Any]] = {}
    for item in items if isinstance(items, list) else [items]:
        match item:
            case {"metadata": {"name": str(name)} as metadata} if _NAME.fullmatch(name):
                if name in labels_of:
                    raise TunerError(f"node '{name}' is listed twice; keep one")
                labels = metadata.get("labels")
                labels_of[name] = labels if isinstance(labels, dict) else {}
                check_node_count(len(labels_of))
            case _:
                raise TunerError(
                    f"item {len(labels_of) + 1} has no valid metadata.name; "
                    "give the output of kubectl get nodes -o json"
                )
    return labels_of
