import json
import shlex

import pytest

from benchmarks.launch.local_ranks import LOOPBACK
from tests.support import ROOT, tuner
from topology.example import EXAMPLE_NETWORK
from topology.sources import load_topology, parse_topology


@pytest.fixture
def conf(tmp_path):
    path = tmp_path / "the site's file"
    leaves = "".join(f"SwitchName=s{i} Nodes=r{i}n[01-50]\n" for i in range(200))
    spines = "".join(f"SwitchName=g{i} Switches=s[{20 * i}-{20 * i + 19}]\n" for i in range(10))
    path.write_text(leaves + spines + "SwitchName=top Switches=g[0-9]\n")
    return path


def test_show_counts_and_says_how_it_folded(conf):
    result = tuner("topology", "show", conf, "--json")
    shown = json.loads(result.stdout)
    assert (shown["nodes"], shown["switches"], shown["groups"]) == (10_000, 200, 10)
    assert "Folded 3 levels" in result.stderr


def test_show_is_short_and_narrow(conf):
    lines = tuner("topology", "show", conf).stdout.splitlines()
    assert lines[0] == "10,000 nodes, 200 switches, 10 groups"
    assert len(lines) < 80 and max(map(len, lines)) <= 80


def test_show_gives_each_level_with_units():
    shown = tuner("topology", "show", ROOT / "examples/ragged.toml").stdout
    assert "across groups 60.0 us 5 GB/s" in " ".join(shown.split())


def test_import_writes_the_same_topology(conf, tmp_path):
    printed = tuner("topology", "import", conf).stdout
    assert tuner("topology", "import", conf, "-o", tmp_path / "out.toml").stdout == ""
    assert (tmp_path / "out.toml").read_text() == printed
    assert parse_topology(printed, "output") == load_topology(conf)


def test_a_cycle_exits_2_and_writes_nothing(tmp_path):
    (tmp_path / "bad").write_text("SwitchName=a Switches=b\nSwitchName=b Switches=a\n")
    result = tuner("topology", "import", "bad", "-o", "out.toml", cwd=tmp_path)
    assert result.returncode == 2 and "a -> b" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "out.toml").exists()


def test_a_probe_needs_hosts():
    result = tuner("topology", "probe", env={"SLURM_JOB_ID": ""})
    assert result.returncode == 2 and "--hosts" in result.stderr


@pytest.mark.slow
@pytest.mark.alone
def test_a_probe_of_this_machine_measures_within_the_node(library):
    launcher = f"{shlex.quote(str(library.program('mpiexec')))} -launcher fork -iface lo -n 2"
    words = ["--hosts", "localhost", "--ppn", "2", "--launcher", launcher]
    result = tuner("topology", "probe", *words, env=LOOPBACK)
    assert result.returncode == 0, result.stderr
    topology = parse_topology(result.stdout, "output")
    assert [node.name for node in topology.nodes] == ["localhost"]
    assert topology.network.links[0] != EXAMPLE_NETWORK.links[0]
