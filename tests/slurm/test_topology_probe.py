"""Topologies read from real Slurm, and measured on a network whose shape is known."""

import pytest

from tests.testbed import SCRIPT
from tests.topology.shapes import partition
from topology.model import Level
from topology.sources import load_topology, parse_topology

pytestmark = pytest.mark.slurm

DELAYS_US = (500, 2000, 8000)


def probe(bed, *words):
    result = bed.run(words, timeout=400)
    assert result.returncode == 0, result.stderr
    return parse_topology(result.stdout, "the probe's output")


def true_partition(bed):
    return partition(load_topology(bed.state / "topology.conf"))


def assert_latencies_are_the_testbeds(topology):
    for link, delay_us in zip(topology.network.links[Level.SWITCH :], DELAYS_US, strict=True):
        assert delay_us * 0.9 < link.latency_us < delay_us * 3


def test_scontrol_the_file_and_the_coordinates_agree(testbed):
    shown = parse_topology(testbed.run("scontrol show topology").stdout, "scontrol")
    assert partition(shown) == true_partition(testbed)
    by_name = {node.name: (node.group, node.switch) for node in shown.nodes}
    ranks = load_topology(testbed.state / "coords.txt").nodes
    assert [(node.group, node.switch) for node in ranks] == [by_name[h] for h in testbed.hosts]


@pytest.mark.alone
def test_a_probe_takes_slurms_switches_and_measures_within_a_node(testbed):
    topology = probe(testbed, "salloc", "-N5", "tuner", "topology", "probe", "--ppn", "2")
    assert partition(topology) == true_partition(testbed)
    assert "from Slurm" in topology.notes[0]
    assert_latencies_are_the_testbeds(topology)
    assert topology.network.links[Level.NODE].latency_us < topology.network.links[1].latency_us


@pytest.mark.parametrize(
    "shape",
    [{"nodes": 16, "scatter": 1}, {"nodes": 13, "per_switch": 3, "per_group": 6, "scatter": 7}],
    ids=["default", "ragged"],
)
@pytest.mark.alone
def test_a_scattered_network_is_recovered_exactly(start_testbed, shape):
    bed = start_testbed(**shape)
    topology = probe(bed, "salloc", f"-N{shape['nodes']}", "tuner", "topology", "probe", "--infer")
    assert partition(topology) == true_partition(bed)
    assert "inferred" in topology.notes[0]
    assert_latencies_are_the_testbeds(topology)


@pytest.mark.alone
def test_a_flat_network_is_called_flat_on_hosts_without_slurm(start_testbed):
    bed = start_testbed(nodes=8, per_switch=2, per_group=4, delays_us=(1000, 1000, 1000))
    launcher = f"mpiexec -launcher rsh -launcher-exec {SCRIPT} -hosts {{hosts}} -n {{ranks}}"
    topology = probe(bed, "tuner", "topology", "probe", "--hosts", "n[0-7]", "--launcher", launcher)
    assert topology.switch_count == 1
    assert "flat" in topology.notes[0]
