import pytest

from topology.errors import TunerError
from topology.locate import place
from topology.model import Node
from topology.sources import parse_topology

NAMED = parse_topology('groups = [["a,b.east.org", "b.west.org"], ["10.0.0.1"]]', "file")
UNNAMED = parse_topology("groups = [[1, 2]]", "file")


def test_hosts_keep_their_order_and_spelling():
    hosts = ["10.0.0.1", "b.west", "A.east.org", "b.east.org"]
    places = [(1, 2), (0, 1), (0, 0), (0, 0)]
    assert place(NAMED, hosts) == tuple(Node(h, *p) for h, p in zip(hosts, places, strict=True))


def test_hosts_take_unnamed_nodes_in_order():
    assert place(UNNAMED, ["n2", "n0"]) == (Node("n2", 0, 0), Node("n0", 0, 1))


@pytest.mark.parametrize(
    ("topology", "hosts", "message"),
    [
        (NAMED, ["a", "c1", "c2"], r"no host c\[1-2\]"),
        (NAMED, ["b.north.org"], "no host b.north.org"),
        (NAMED, ["10.0.0"], "no host 10.0.0 "),
        (NAMED, ["b"], "could be 'b.east.org' or 'b.west.org'"),
        (UNNAMED, list("wxyz"), "3 nodes, too few for 4 hosts"),
    ],
)
def test_a_host_without_a_place_is_named(topology, hosts, message):
    with pytest.raises(TunerError, match=message):
        place(topology, hosts)
