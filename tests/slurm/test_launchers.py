import shlex
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks.launch.census import CENSUS_COMMAND
from benchmarks.worker.answers import Answers
from tests.standins import path_with_standins

pytestmark = pytest.mark.slurm
each_launcher = pytest.mark.parametrize("mpi", ["pmi2", "mpiexec"])


def launch(folder, profile, nodes, ppn, indexes, *program):
    (folder / "cluster.toml").write_text(profile)
    helper = Path(__file__).with_name("launch_in_job.py")
    words = [sys.executable, helper, folder / "cluster.toml", nodes, ppn, indexes, *program]
    return list(map(str, words))


def placed(output):
    ranks = Answers(output.encode()).take()
    return [(rank["host"], rank["ranks_on_node"]) for rank in ranks]


@each_launcher
def test_many_ranks_per_node_on_a_subset_of_a_plain_allocation(testbed, tmp_path, mpi):
    words = launch(tmp_path, f'slurm.mpi = "{mpi}"', 2, 3, "1,4", *CENSUS_COMMAND)
    result = testbed.run(["salloc", "-N5", *words])
    assert placed(result.stdout) == [("n1", 3)] * 3 + [("n4", 3)] * 3, result.stderr


@each_launcher
def test_a_batch_jobs_own_layout_is_not_inherited(testbed, tmp_path, mpi):
    words = launch(tmp_path, f'slurm.mpi = "{mpi}"', 2, 4, "2,3", *CENSUS_COMMAND)
    layout = ["-N5", "--ntasks-per-node=2", "--cpus-per-task=2", "--distribution=cyclic"]
    log = tmp_path / "log"
    sbatch = ["sbatch", "--parsable", *layout, "-o", log, "--wrap", shlex.join(words)]
    testbed.wait_for_job(testbed.run(sbatch, env={"SLURM_LABELIO": "1"}).stdout.strip())
    assert placed(log.read_text()) == [("n2", 4)] * 4 + [("n3", 4)] * 4


def test_hosts_are_filled_in_the_given_order(testbed, tmp_path):
    result = testbed.run(["salloc", "-N5", *launch(tmp_path, "", 3, 1, "4,0,2", *CENSUS_COMMAND)])
    assert placed(result.stdout) == [("n4", 1), ("n0", 1), ("n2", 1)]


def test_one_rank_worlds_are_refused(testbed, tmp_path):
    result = testbed.run(
        ["salloc", "-N2", *launch(tmp_path, 'slurm.mpi = "none"', 1, 1, 0, "true")]
    )
    assert "srun --mpi=none: it starts 4 separate worlds" in result.stderr


# Rank 0 answers each line while the others wait for it in MPI.
ECHO = """
import os, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
while line := world.bcast(sys.stdin.readline() if world.rank == 0 else None):
    if line == "die\\n" and world.rank == 3:
        os.kill(os.getpid(), 9)
    world.barrier()
    if world.rank == 0:
        print(line.strip(), os.environ["GREETING"], flush=True)
"""
CONVERSATION = """
coproc JOB { exec "$@"; }
pid=$JOB_PID input=${JOB[1]}
for word in one two; do echo $word >&$input; read -r -t 60 answer <&${JOB[0]}; echo "$answer"; done
eval "$ENDING"
for _ in $(seq 200); do
  [[ $(squeue -h -s -j $SLURM_JOB_ID) ]] || { echo no step is left; break; }
  sleep 0.2
done
exec {input}>&- # a signalled mpiexec ends its ranks, but may itself be stuck reading this
wait
"""


@each_launcher
@pytest.mark.parametrize("ending", ["exec {input}>&-", "kill -TERM $pid", "echo die >&$input"])
def test_a_conversation_ends_with_no_step_left(testbed, tmp_path, mpi, ending):
    profile = f'slurm.mpi = "{mpi}"\nenvironment.GREETING = "a, \'b\' $c"'
    words = launch(tmp_path, profile, 2, 2, "0,1", sys.executable, "-c", ECHO)
    command = ["salloc", "-N2", "bash", "-c", CONVERSATION, "bash", *words]
    result = testbed.run(command, env={"ENDING": ending})
    assert result.stdout == "one a, 'b' $c\ntwo a, 'b' $c\nno step is left\n", result.stderr


def test_files_are_staged_where_no_folder_is_shared(testbed, tmp_path):
    (tmp_path / "coordinates").write_text("# rank: group switch port\n0: 0 0 -1\n" * 5)
    show = 'f=$MPIR_CVAR_MADE_UP_FILE; echo "$f"; cat "$f"; rm "$f"'
    words = launch(tmp_path, "slurm.shared_folder = false", 1, 1, 0, "sh", "-c", show)
    original = tmp_path / "coordinates"
    result = testbed.run(["salloc", "-N1", *words], env={"MPIR_CVAR_MADE_UP_FILE": str(original)})
    path, _, text = result.stdout.partition("\n")
    assert path.startswith("/tmp/mpi-tuner-")
    assert text == original.read_text()


def test_a_container_image_is_imported_once(testbed, tmp_path):
    profile = """
        environment.NCCL_DEBUG = "WARN"
        [container]
        image = "example.com#hpc/tests:1"
        mounts = ["/a b:/a", "/c:/c:ro"]
        squash_folder = "images"
    """
    environment = {
        "PATH": path_with_standins(tmp_path, srun="standin-pyxis-srun"),
        "STANDIN_SRUN": shutil.which("srun"),
        "STANDIN_LOG": str(tmp_path / "flags"),
    }
    command = ["salloc", "-N1", *launch(tmp_path, profile, 1, 1, 0, "echo", "ran")]
    assert "ask for the pyxis plugin" in testbed.run(command).stderr
    for _ in range(2):
        assert testbed.run(command, env=environment).stdout == "ran\n"
    flags = (tmp_path / "flags").read_text().splitlines()
    (squash_file,) = (tmp_path / "images").iterdir()
    assert flags.count("--container-image=example.com#hpc/tests:1") == 1
    assert f"--container-image={squash_file}" in flags
    assert flags[-2:] == ["--container-mounts=/a b:/a,/c:/c:ro", "--container-env=NCCL_DEBUG"]


def test_the_allocation_knows_its_end_and_its_switches(testbed):
    program = """
import os, time
from benchmarks.launch.slurm.allocation import current_allocation, topology_text
job = current_allocation(os.environ)
print(round((job.ends_at - time.time()) / 3600), job.tasks_per_node, topology_text())
"""
    result = testbed.run(["salloc", "-N2", "-n3", "-t", "1-2", sys.executable, "-c", program])
    assert result.stdout.startswith("26 (2, 1) SwitchName=s0 "), result.stderr


def test_srun_says_where_it_puts_the_ranks(testbed):
    program = """
import os
from benchmarks.launch.slurm.allocation import hosts_in_block_order, hosts_under_plain_srun
first, second = hosts_in_block_order(2, os.environ)
print([host == first for host in hosts_under_plain_srun(2, None, os.environ)])
"""
    job = ["salloc", "-N2", "-n4", "--overcommit", "--distribution=cyclic"]
    result = testbed.run([*job, sys.executable, "-c", program])
    assert result.stdout == "[True, False, True, False]\n", result.stderr
