"""A search in a real allocation, and its export in the next one."""

import json
import shlex
from pathlib import Path

import pytest

from algorithms.trees import build_tree, tree_key
from tests.programs import HERE, build_program
from tests.safety.support import pin_plan, tree
from tests.tuner.runs import exported_run
from topology.coordinates import format_coordinates
from topology.placement import Placement, Shape
from topology.sources import load_topology
from tuner.libraries import open_run
from tuner.storage.records import MEASUREMENT
from tuner.storage.store import Store

pytestmark = pytest.mark.slurm


def in_job(testbed, options, script, folder):
    command = f"salloc --quiet {options} bash -c {shlex.quote(script)}"
    return testbed.run(command, cwd=folder, timeout=400)


def true_nodes(testbed, hosts):
    nodes = {node.name: node for node in load_topology(testbed.state / "topology.conf").nodes}
    return tuple(nodes[host] for host in hosts)


def test_an_allocation_needs_no_other_flag(testbed, tmp_path):
    search = "tuner search --coll bcast --nodes 3,5 --sizes 8 --budget 60s --json"
    result = in_job(testbed, "-N5", f"{search} && squeue --steps --noheader >steps", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "MPICH's wheel" in " ".join(result.stderr.split())
    assert not (tmp_path / "steps").read_text()
    summary, run = json.loads(result.stdout), open_run(tmp_path / "tuner-out")
    assert (summary["source"], summary["verified"]) == ("measured", True)
    assert "srun --cpu-bind" in summary["environment"]["binding"]
    assert run.setup.nodes == true_nodes(testbed, testbed.hosts)
    # The nodes' clocks are half a minute and more apart; the delays are 0.5 to 8 ms.
    small = [row for row in run.result.rows if (row.shape.nodes, row.size_bytes) == (5, 8)]
    assert 8000 <= small[0].default_us < 1e7

    other = in_job(testbed, "-N5", f"{search} --thread-level multiple", tmp_path)
    assert (other.returncode, "holds a different run" in other.stderr) == (2, True)


def test_the_next_job_gets_the_tree_of_its_own_nodes(testbed, library, tmp_path):
    aware = tree("bcast", "tree", "topology_aware")
    exported_run(library, Shape(4), pin_plan(aware), tmp_path / "tuned")
    probe = build_program(library.program("mpicc"), HERE / "probe.c")
    script = f"""eval "$(tuner env tuned)" && echo "$MPIR_CVAR_COORDINATES_FILE" >name &&
        MPIR_CVAR_COLL_TREE_DUMP=1 srun --mpi=pmi2 {probe} init bcast:64:world:sum"""
    result = in_job(testbed, "-N4 -w n[1-4]", script, tmp_path)
    assert result.returncode == 0, result.stderr
    placement = Placement(true_nodes(testbed, testbed.hosts[1:]))
    assert Path((tmp_path / "name").read_text().strip()).read_text() == format_coordinates(
        placement
    )
    dumps = [
        line.split(" ", 2)[2] for line in result.stdout.splitlines() if line.startswith("probe")
    ]
    ran = sorted((dump["rank"], dump["parent"]) for dump in map(json.loads, dumps))
    assert tuple(parent for _, parent in ran) == build_tree(tree_key(aware), placement).parent


def test_near_the_time_limit_it_exports_early_and_the_same_command_goes_on(testbed, tmp_path):
    search = "tuner search --coll reduce --nodes 2 --ppn 2 --sizes 4k --budget 60s --json"
    first = in_job(testbed, "-N2 --time 1", search, tmp_path)
    assert first.returncode == 0, first.stderr
    assert any("time limit" in remark for remark in json.loads(first.stdout)["remarks"])
    assert (tmp_path / "tuner-out/tuning.json").exists()
    before = Store.read(tmp_path / "tuner-out").all(MEASUREMENT)

    second = in_job(testbed, "-N2", search, tmp_path)
    assert second.returncode == 0, second.stderr
    assert not any("time limit" in remark for remark in json.loads(second.stdout)["remarks"])
    after = Store.read(tmp_path / "tuner-out").all(MEASUREMENT)
    assert after[: len(before)] == before != after


def test_the_script_pins_only_the_steps_of_the_tuned_layout(testbed, library, tmp_path):
    aware = tree("bcast", "tree", "topology_aware")
    exported_run(library, Shape(4), pin_plan(aware), tmp_path / "tuned")
    program = build_program(library.program("mpicc"), HERE / "guarded.c")
    script = f"""source tuned/env.sh && srun --mpi=pmi2 -N4 -n4 {program} | uniq &&
        srun --mpi=pmi2 -O -N2 -n4 {program} | uniq"""
    result = in_job(testbed, "-N4", script, tmp_path)
    assert result.stdout == "4 tuning.json\n4 unpinned-tuning.json\n", result.stderr
