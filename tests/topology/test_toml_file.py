from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from tests.topology.shapes import partition
from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.layout import has_names, layout_of, nodes_of, unnamed
from topology.model import Link, Network, Node, ProtocolStep, Topology
from topology.sources import load_topology, parse_topology
from topology.toml_file import format_topology
from topology.units import parse_rate_bytes_per_us, parse_time_us

REGULAR = """\
version = 1
groups = 2
switches_per_group = 2
nodes_per_switch = 3

[network]
same_switch = { latency = "1.5 us", bandwidth = "200 Gbit/s" }
same_group = { latency = "2500 ns", bandwidth = "25 GB/s" }
across_groups = { latency = "0.005 ms", bandwidth = "800 MB/s" }
send_overhead = "0.2 us"
"""

positive = st.floats(1e-6, 1e9)
NETWORK_FIELDS = {
    "links": st.tuples(*[st.builds(Link, positive, positive)] * 4),
    "send_overhead_us": st.just(0.0) | positive,
    "protocol_steps": st.lists(
        st.builds(ProtocolStep, st.integers(0, 2**32), st.floats(0, 100)), max_size=3
    ).map(tuple),
    "reduce_bytes_per_us": positive,
    "acknowledged_above_bytes": st.none() | st.integers(0, 2**32),
}


@st.composite
def topologies(draw):
    switches = st.lists(st.integers(1, 4), min_size=1, max_size=3)
    shape = draw(st.lists(switches, min_size=1, max_size=3))
    name = draw(st.sampled_from([unnamed, "n{:02}".format, "r{}.example".format]))
    names = [name(index) for index in range(sum(map(sum, shape)))]
    unused = iter(draw(st.just(names) | st.permutations(names)))
    layout = [[[next(unused) for _ in range(size)] for size in group] for group in shape]
    network = draw(st.none() | st.builds(Network, **NETWORK_FIELDS))
    return Topology(nodes_of(layout, names), network, tuple(draw(st.lists(st.text(), max_size=2))))


@given(topologies())
def test_every_field_survives_a_round_trip(topology):
    assert set(NETWORK_FIELDS) == {field.name for field in fields(Network)}
    assert parse_topology(format_topology(topology), "file") == topology


def test_the_scattered_example_survives_a_round_trip():
    assert parse_topology(format_topology(example_dragonfly(50)), "file") == example_dragonfly(50)


def test_a_regular_file():
    topology = parse_topology(REGULAR, "file")
    assert [(n.group, n.switch) for n in topology.nodes[::3]] == [(0, 0), (0, 1), (1, 2), (1, 3)]
    assert len(topology.nodes) == 12 and not has_names(topology.nodes)
    links = (EXAMPLE_NETWORK.links[0], Link(1.5, 25_000), Link(2.5, 25_000), Link(5, 800))
    assert topology.network == Network(links, send_overhead_us=0.2)
    assert "same_node" in topology.notes[0]


def test_names_fill_counted_switches_and_order_named_ones():
    counted = parse_topology('groups = [[2, 1], [1]]\nnodes = "a,b,c,d"', "file")
    assert layout_of(counted.nodes) == [[["a", "b"], ["c"]], [["d"]]]
    named = parse_topology('groups = [["a,c"], ["b"]]\nnodes = "a,b,c"', "file")
    assert named.nodes == (Node("a", 0, 0), Node("b", 1, 1), Node("c", 0, 0))


def test_a_level_that_the_layout_lacks_may_be_left_out():
    text = REGULAR.replace("groups = 2", "groups = 1").replace("across_groups", "# across_groups")
    assert parse_topology(text, "file").network.links[3] == Link(2.5, 25_000)


def test_a_file_from_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "it's my cluster.txt"
    text = REGULAR.replace("latency", "Latency").replace("network", "NETWORK").replace(" = ", "\t=")
    path.write_text("# mine\n\n" + text, encoding="utf-8-sig", newline="\r\n")
    assert load_topology(path) == parse_topology(REGULAR, "file")


def test_the_shipped_examples():
    assert len(load_topology(ROOT / "examples/dragonfly.toml").nodes) == 64
    assert partition(load_topology(ROOT / "examples/ragged.toml"))[0][2] == ["gpu1", "gpu2"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nrails = 4", "upgrade mpi-tuner"),
        ("per_switch", "per_swich", "line 4: .* did you mean 'nodes_per_switch'"),
        ('latency = "2500', 'latancy = "2500', "line 8: .* did you mean 'latency'"),
        ('"2500 ns"', "2500", "line 8: latency: '2500' is not a time"),
        ('"2500 ns"', "2500 ns", "not valid TOML.*line 8"),
        ('"2500 ns"', '"0 ns"', "line 8: latency: must be above 0"),
        ('"2500 ns"', '"2,5 us"', "line 8: .* not a time"),
        ("25 GB/s", "25 gb/s", "line 8: .* bits or bytes"),
        ("25 GB/s", "0 GB/s", "line 8: .* not a bandwidth"),
        ("across_groups", "# across_groups", "line 6: 'across_groups' is missing"),
        ("groups = 2", "groups = 0", "line 2: groups: .* above 0"),
        ("groups = 2", "groups = 2\nGroups = 3", "given twice"),
        ("groups = 2", "groups = [[1]]", "line 3: switches_per_group: .* not a list"),
        ("groups = 2", 'groups = 2\nnodes = "n[1-11]"', "line 3: .* 11 names for 12 nodes"),
        ("groups = 2", "groups = 2_000_000_000_000", "limit of 200,000"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    with pytest.raises(TunerError, match=f"^file: .*{message}"):
        parse_topology(REGULAR.replace(old, new), "file")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('groups = [["a,b", "b"]]', "'b' is listed twice"),
        ('groups = [["a", 2]]', "every switch a count"),
        ('groups = [["a"]]\nnodes = "a,b"', "'b' must be in both"),
        ("groups = [4, 4]", "list each group's switches"),
        ("groups = []", "list each group's switches"),
        ("groups = " + "[" * 5000, "nested too deeply"),
        ("version = 1\n" + "a." * 5000 + "a = 1", "nested too deeply"),
        ("version = 1\n" + '"#".' * 5000 + "a = 1", "nested too deeply"),
        ("groups = [[" + "1," * 600_000 + "]]", "limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_layouts_are_refused(text, message):
    with pytest.raises(TunerError, match=message):
        parse_topology(text, "file")


def test_units():
    times = ["1500ns", "1.5 µs", "1.5 μs", "1.5 US", "1.5e-3 ms"]
    assert set(map(parse_time_us, times)) == {1.5}
    rates = ["200 Gbit/s", "200Gb/s", "200 Gbps", "200 gbps", "25 GB/s", "25000 MByte/s"]
    assert set(map(parse_rate_bytes_per_us, rates)) == {25_000}
    assert parse_rate_bytes_per_us("1 GiB/s") == 2**30 / 1e6
