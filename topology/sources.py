"""Reading a topology in any of our formats, which is recognised by its content."""

import re
from pathlib import Path

from topology.coordinates import parse_coordinates
from topology.errors import TunerError
from topology.files import check_text_size, errors_at, read_text
from topology.infiniband import parse_ibnetdiscover
from topology.kubernetes import parse_kubernetes
from topology.model import Topology
from topology.slurm_conf import parse_slurm_conf
from topology.slurm_yaml import parse_slurm_yaml
from topology.toml_file import parse_toml

# How some line of each format starts, with misspelt keys too. The first that matches decides.
_SIGNS = (
    (r"(?:switch|ca)[ \t]++\d++[ \t]++\"[SH]-|(?:switch|ca)guid=0x", parse_ibnetdiscover),
    # Its lists of nodes or ports, and iblinkinfo's output, go there only to get advice.
    (r"(?:switch|ca)[ \t]*+:[ \t]*+0x|(?:sw|ca)(?:[ \t]++\d++){2}[ \t]++0x", parse_ibnetdiscover),
    (r"(?:(?:switch|block|ring|torus)name|blocksizes)[ \t]*+=", parse_slurm_conf),
    (r"\w++=[\w.-]++[ \t]++(?:nodes|switches)=", parse_slurm_conf),
    (r"[\"']?(?:version|groups)[\"']?[ \t]*+=", parse_toml),
    (r"(?:[-\[{ \t\"]*+(?:topology|cluster_default)\"?|-[ \t]++\w++)[ \t]*+:", parse_slurm_yaml),
    (r"\d++[ \t]*+:", parse_coordinates),
    (r"[\w.]++[ \t]*+=|\[", parse_toml),
)


def load_topology(path: Path) -> Topology:
    return parse_topology(read_text(path), str(path))


def parse_topology(text: str, name: str) -> Topology:
    """Read text in any of the formats. `name` says in messages where it came from."""
    with errors_at(name):
        if re.match(r"\s*+\{", text):
            return parse_kubernetes(text)
        check_text_size(text)
        if re.search(r"^apiVersion:", text, re.MULTILINE):
            raise TunerError(
                "this is Kubernetes YAML; give the output of kubectl get nodes -o json"
            )
        for sign, parse in _SIGNS:
            if re.search(rf"^[ \t]*+(?:{sign})", text, re.MULTILINE | re.IGNORECASE):
                return parse(text)
        raise TunerError(
            "no topology found; give a TOML topology, topology.conf, topology.yaml, an MPICH "
            "coordinates file, or the output of scontrol show topology, ibnetdiscover or "
            "kubectl get nodes -o json"
        )
