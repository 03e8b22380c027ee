import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from topology.coordinates import format_coordinates
from topology.errors import TunerError
from topology.example import example_dragonfly
from topology.hostlist import compress
from topology.layout import has_names, layout_of
from topology.placement import Placement
from topology.sources import parse_topology
from topology.toml_file import format_topology

TREE = """\
SwitchName=top Switches=pod[0-1]
SwitchName=pod0 Switches=leaf.[0-1]
SwitchName=pod1 Switches=leaf.2
SwitchName=leaf.0 Nodes=n[0-1] LinkSpeed=100
SwitchName=leaf.1 Nodes=n2
SwitchName=leaf.2 Nodes=n[3-4]
"""
YAML = """\
- topology: racks
  block:
    block_sizes: [1, 2]
    blocks:
      - {block: b0, nodes: n0}
      - {block: b1, nodes: n1}
      - {block: b2, nodes: n2}
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: s[0-1]
      - switch: s0
        nodes: n[0-1]
      - switch: s1
        nodes: 010
"""
LEAVES = "".join(f"SwitchName=s{i} Nodes=n{i}\n" for i in range(4))
BLOCKS = "".join(f"BlockName=b{i} Nodes=n[{2 * i}-{2 * i + 1}]\n" for i in range(3))
GKE = [f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")]
AWS = [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)]
OKE = [f"oci.oraclecloud.com/rdma.{x}_id" for x in ("hpc_island", "network_block", "local_block")]
TOPOGRAPH = [f"fabric.topograph.run/tier-{tier}" for tier in (2, 1, 0)]
NVIDIA = "network.topology.nvidia.com/"


def read(text):
    return parse_topology(text, "file")


def drawn(text):
    """Write the groups between bars, and their switches between spaces."""
    return " | ".join(" ".join(map(compress, group)) for group in layout_of(read(text).nodes))


def ibnetdiscover(adapters, cables=""):
    """Write a fabric whose switches are hexadecimal digits, and whose cables are pairs of them."""
    lines = []
    for switch in sorted({*adapters, *cables} - {" "}, reverse=True):
        lines += ["", "vendid=0x2c9", f'Switch\t40 "S-0{switch}"\t\t# "MF0;sw:Q/U1" base port 0']
        for name in (*adapters.get(switch, ()), "Mellanox Technologies Aggregation Node"):
            lines.append(f'[1]\t"H-1f"[1](1f) \t\t# "{name}" lid 4 4xHDR')
        for peer in (cable.replace(switch, "") for cable in cables.split() if switch in cable):
            lines.append(f'[2][ext 2]\t"S-0{peer}"[1]\t\t# "sw" lid 3 4xHDR')
    lines += ["", 'Ca\t1 "H-1f"\t\t# "n0"', '[1](1f) \t"S-01"[1]\t\t# lid 4 lmc 0 "sw" lid 1 4xHDR']
    return "\n".join(lines)


FOUR_LEAVES = {str(i): [f"n{i} mlx5_0"] for i in range(4)}


def kubectl(keys, places):
    items = [
        {"metadata": {"name": f"n{index}", "labels": dict(zip(keys, place, strict=False))}}
        for index, place in enumerate(places)
    ]
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)


SHAPES = {
    "three levels, parents first": (TREE, "n[0-1] n2 | n[3-4]"),
    "four levels": (TREE + "SwitchName=core Switches=top", "n[0-1] n2 | n[3-4]"),
    "one switch": ("SwitchName=s Nodes=n[0-3]", "n[0-3]"),
    "no root": (LEAVES, "n0 | n1 | n2 | n3"),
    "two roots": (
        LEAVES + "SwitchName=a Switches=s[0,2]\nSwitchName=b Switches=s[1,3]",
        "n0 n2 | n1 n3",
    ),
    "spines over the same leaves": (
        LEAVES + "SwitchName=a Switches=s[0-3]\nSwitchName=b Switches=s[0-3]",
        "n0 n1 n2 n3",
    ),
    "spines that overlap": (
        LEAVES + "SwitchName=a Switches=s[0-1]\nSwitchName=b Switches=s[1-2]",
        "n0 n1 n2 | n3",
    ),
    "a root that lists leaves too": (
        LEAVES + "SwitchName=r Switches=a,s[0-3]\nSwitchName=a Switches=s[0-1]",
        "n0 n1 | n2 n3",
    ),
    "a level that joins nothing": (
        LEAVES
        + "".join(f"SwitchName=m{i} Switches=s{i}\n" for i in range(4))
        + "SwitchName=a Switches=m[0-1]\nSwitchName=b Switches=m[2-3]",
        "n0 n1 | n2 n3",
    ),
    "a node on two switches": (
        "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[1-2]\nSwitchName=r Switches=a,b",
        "n[0-1] n2",
    ),
    "a spine with a node of its own": (
        "SwitchName=a Nodes=n[0-1]\nSwitchName=r Switches=a Nodes=n[0-2]",
        "n[0-1] n2",
    ),
    "as typed": (
        '#\r\n\r\n  switchname = a\tNODES="n0,\\\r\n  n1"; # rack\r\nSwitchName=b Nodes=n2, n3',
        "n[0-1] | n[2-3]",
    ),
    "scontrol's tree": (
        "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[0-1]\nSwitchName=empty Level=0 LinkSpeed=1\n"
        "SwitchName=r Level=1 LinkSpeed=1 Nodes=n[0-2] Switches=a,b,empty\n"
        "SwitchName=b Level=0 LinkSpeed=1 Nodes=n2",
        "n[0-1] n2",
    ),
    "blocks of one size": (BLOCKS + "BlockSizes=2", "n[0-1] n[2-3] n[4-5]"),
    "blocks in pairs": ("BlockSizes=2,4,8\n" + BLOCKS, "n[0-1] n[2-3] | n[4-5]"),
    "an empty block keeps its place": (
        "BlockName=spare\nBlockSizes=2,4\n" + BLOCKS,
        "n[0-1] | n[2-3] n[4-5]",
    ),
    "scontrol's blocks": (
        BLOCKS.replace("\n", " BlockIndex=0 BlockSize=2\n")
        + "AggregatedBlock=b[0-1] BlockIndex=3 Nodes=n[0-3] BlockSize=4",
        "n[0-1] n[2-3] | n[4-5]",
    ),
    "rings": ("RingName=a Nodes=n[0-1]\nRingName=b Nodes=n2 RingSize=1", "n[0-1] n2"),
    "yaml, default second": (YAML, "n[0-1] 010"),
    "yaml, no default": (YAML.replace("true", "False"), "n0 n1 | n2"),
    "yaml, flat default": (
        "- {topology: f, cluster_default: true, flat: true}\n" + YAML.replace("true", "no"),
        "n0 n1 | n2",
    ),
    "yaml rings": (
        "- topology: t\n  ring:\n    rings:\n    - {ring: a, nodes: [n0, n1]}",
        "n[0-1]",
    ),
    "yaml toruses": (
        "- topology: t\n  torus3d:\n    toruses:\n    - {name: a, dims: {x: 1}, nodes: n0}\n"
        "    - {name: b, regions: [{nodes: n1}, {nodes: n2}]}",
        "n0 n[1-2]",
    ),
    "GKE": (kubectl(GKE, ["Aax", "Bay", "Aaz", "Abw", ""]), "n[0,2] n3 | n1"),
    "AWS": (kubectl(AWS, ["TAa", "TAb", "TBc", "TAa"]), "n[0,3] n1 | n2"),
    "AWS, four layers": (kubectl(AWS, ["TMAa", "TMAb", "TMBc"]), "n0 n1 | n2"),
    "OKE": (kubectl(OKE, ["TAa", "TAb", "TBc", ["no-imds-data"] * 3]), "n0 n1 | n2"),
    "Topograph's tiers": (kubectl(TOPOGRAPH, ["TAa", "TAb", "TBc"]), "n0 n1 | n2"),
    "Topograph's leaves": (
        kubectl([NVIDIA + x for x in ("spine", "leaf", "accelerator")], ["Aax", "Abx", "Bcx"]),
        "n0 n1 | n2",
    ),
    "Topograph's blocks": (
        kubectl([NVIDIA + x for x in ("datacenter", "spine", "block")], ["TAa", "TAb", "TBc"]),
        "n0 n1 | n2",
    ),
    "IB, three levels": (ibnetdiscover(FOUR_LEAVES, "0a 1a 2b 3b ac bc"), "n0 n1 | n2 n3"),
    "IB, dragonfly+": (ibnetdiscover(FOUR_LEAVES, "0a 1a 2b 3b ab"), "n0 n1 | n2 n3"),
    "IB, an empty leaf": (ibnetdiscover(FOUR_LEAVES, "0a 1a 4a 2b 3b ac bc"), "n0 n1 | n2 n3"),
    "IB, a host on a spine": (
        ibnetdiscover({"0": ["n0", "n1"], "1": ["n2"], "a": ["ufm HCA-1"]}, "0a 1a"),
        "n[0-1] n2 ufm",
    ),
    "IB, two rails": (
        ibnetdiscover({"0": ["n0 mlx5_1"], "1": ["n0 mlx5_0", "n1 mlx5_0"]}, "0a 1a"),
        "n[0-1]",
    ),
    "IB, nameless": (
        ibnetdiscover({"0": ["n0 HCA-1", "localhost HCA-1", "MT4123 ConnectX6 Mellanox", ""]}),
        "n0",
    ),
}


@pytest.mark.parametrize(("text", "layout"), SHAPES.values(), ids=SHAPES)
def test_each_shape_is_folded_explained_and_imported(text, layout):
    assert drawn(text) == layout
    assert read(format_topology(read(text))) == read(text)
    assert read(text).network is None


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("four levels", "Folded 4 levels"),
        ("a node on two switches", "more than one switch: n1"),
        ("blocks in pairs", "every 2 in a row"),
        ("yaml, default second", "'fabric', the cluster's default"),
        ("GKE", "lack of topology labels: n4"),
        ("IB, nameless", "host's name: 3 adapters"),
        ("IB, two rails", "more than one switch: n0"),
    ],
)
def test_notes_say_what_was_done(shape, words):
    assert words in " ".join(read(SHAPES[shape][0]).notes)


CHAIN = "".join(f"SwitchName=c{i + 1} Switches=c{i}\n" for i in range(3000))
MISTAKES = [
    (TREE.replace("=leaf.2\n", "=leaf.2,top\n"), "cycle: (top -> pod1 -> top|pod1 -> top -> pod1)"),
    ("SwitchName=a Switches=a", "cycle: a -> a"),
    (TREE.replace("=leaf.2\n", "=leaf.3\n"), "line 3: switch 'leaf.3' is not defined"),
    (TREE + "SwitchName=pod0 Nodes=x", "line 7: 'pod0' is defined twice"),
    (TREE.replace("Nodes=n2", "Node=n2"), "line 5: .* did you mean 'nodes'"),
    ("SwichName=a Nodes=n1", "line 1: .* did you mean 'switchname'"),
    (TREE.replace("LinkSpeed=", "LinkSpeed "), "line 4: nodes holds a space"),
    ("Our cluster\n" + TREE, "line 1: expected KEY=VALUE"),
    (TREE + "Include more.conf", "line 7: Include"),
    (TREE + BLOCKS, "line 7: blockname after switchname"),
    (BLOCKS + "BlockSizes=2,5", "multiple of the smallest"),
    (BLOCKS + "BlockSizes=0", "above 0"),
    ("BlockSizes=2", "names no nodes"),
    ("SwitchName=a Nodes=r[0-99999]n[0-99999]", "line 1: .* limit of 200,000"),
    ("SwitchName=c0 Nodes=n\n" + CHAIN, "limit of 16"),
    (YAML.replace("children", "childs"), "line 13: .* did you mean 'children'"),
    (YAML.replace("- switch: s1", "  switch: s1"), "line 16: 'switch' is given twice"),
    (YAML.replace("  tree:", "\ttree:"), "line 10: not valid YAML"),
    (YAML.replace("true", "ture"), "line 9: expected true or false"),
    ("- topology: t\n  flat: true", "names no nodes; .* probe"),
    ("- topology: &a t\n  tree: [*a, *a]", "line 2: aliases"),
    ("- topology: t\n  tree: " + "[" * 200_000, "line 2: .*nest"),
    ("- topology: t\n  tree:\n    " + "- " * 200_000, "line 3: nested deeper"),
    (kubectl(GKE, [""]), "no node has the label"),
    (ibnetdiscover({"0": ["localhost HCA-1"]}), "rdma-ndd"),
    (ibnetdiscover(FOUR_LEAVES, "0a 1a").rpartition("vendid")[0], "S-00, which is not listed"),
    ("SW  1  1 0x0a 4x HDR - CA  4  1 0x1f ( 'sw' - 'n0' )", "ibnetdiscover without options"),
    (kubectl(GKE, ["Aa"])[:-3], "line \\d+: not valid JSON"),
    ('{"items": [3]}', "item 1 has no valid metadata.name"),
    ('{"a":' * 200_000, "not valid JSON"),
    ("apiVersion: v1\nitems:\n- kind: Node", "-o json"),
    ("#\n0: 0 0 -1\n2: 0 0 -1", "rank 1 has no line"),
    ("#\n0: 0 0 -1\n0: 0 1 -1", "line 3: rank 0 is listed twice"),
    ("#\n0: 0 0 -1\n1: 0 0", "line 3: write each line"),
    ("#\n0: -1 0 -1", "line 2: .* counting from 0"),
    ("", "no topology found"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_named(text, message):
    with pytest.raises(TunerError, match=f"^file: .*{message}"):
        read(text)


def test_coordinates_keep_the_order_of_ranks_groups_and_switches():
    topology = read("rank: group switch port\n1: 7 3 -1\n0: 7 9 -1\n2: 2 9 -1\n3:\t7\t3\t0\n")
    assert [(n.group, n.switch) for n in topology.nodes] == [(1, 2), (1, 1), (0, 0), (1, 1)]
    assert not has_names(topology.nodes) and not topology.notes


def test_coordinates_without_a_header_lose_no_rank():
    topology = read("0: 0 0 -1\n1: 0 1 -1\n")
    assert len(topology.nodes) == 2 and "no header" in topology.notes[0]


@given(st.integers(1, 200))
def test_every_format_describes_the_same_cluster(count):
    nodes = example_dragonfly(count).nodes
    layout = layout_of(nodes)
    switches = [("top", "children", f"g[0-{len(layout) - 1}]")]
    for g, group in enumerate(layout):
        switches.append((f"g{g}", "children", f"g{g}s[0-{len(group) - 1}]"))
        switches += [(f"g{g}s{s}", "nodes", compress(names)) for s, names in enumerate(group)]
    conf = "".join(f"SwitchName={s} {key}={names}\n" for s, key, names in switches)
    entries = "".join(f"    - switch: {s}\n      {key}: {names}\n" for s, key, names in switches)
    assert layout_of(read(conf.replace("children", "Switches")).nodes) == layout
    assert layout_of(read("- topology: t\n  tree:\n    switches:\n" + entries).nodes) == layout
    labelled = read(kubectl(GKE, [(f"g{n.group}", f"s{n.switch}") for n in nodes])).nodes
    assert sorted(map(sorted, layout_of(labelled))) == sorted(map(sorted, layout))
    coordinates = format_coordinates(Placement(nodes))
    assert format_coordinates(Placement(read(coordinates).nodes)) == coordinates


SAMPLES = {
    "conf": TREE,
    "blocks": BLOCKS + "BlockSizes=2,4",
    "yaml": YAML,
    "kubectl": SHAPES["GKE"][0],
    "ibnetdiscover": SHAPES["IB, three levels"][0],
    "coordinates": "#\n0: 0 0 -1\n1: 0 1 -1\n",
    "toml": (ROOT / "examples/ragged.toml").read_text(),
}


@pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)
@given(st.data())
def test_a_damaged_file_is_read_soundly_or_refused(text, data):
    start = data.draw(st.integers(0, len(text)))
    insert = data.draw(st.text("[]{}\"'=:,-#\\\n\t 0a\0é", max_size=3))
    with suppress(TunerError):
        nodes = read(text[:start] + insert + text[start + data.draw(st.integers(0, 9)) :]).nodes
        assert 0 < len(nodes) == len({node.name for node in nodes})
        assert len({(n.group, n.switch) for n in nodes}) == len({n.switch for n in nodes})
