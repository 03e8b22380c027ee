"""A GPU cluster made of stand-ins, and logs as the benchmarks print them."""

from benchmarks.nccl.results import PROGRAMS
from tests.standins import path_with_standins
from tests.support import ROOT

STANDIN = ROOT / "tests/standins/standin-nccl-tests"
HEADER = "#  size count type redop root  time algbw busbw #wrong  time algbw busbw #wrong\n"


def standin_cluster(folder, slurm='gres = "gpu:2"\nmpi = "pmi2"', more="", **standins):
    """Write gpu.toml, and return the PATH that it needs."""
    programs = folder / "bin"
    programs.mkdir()
    (folder / "gpu.toml").write_text(
        f"[slurm]\n{slurm}\n[nccl]\ntests_folder = '{programs}'\n{more}"
    )
    for name in PROGRAMS.values():
        (programs / name).symlink_to(STANDIN)
    return path_with_standins(programs, **standins)


def standin_allocation(folder, **profile):
    """Return the environment of a job of two nodes, with no Slurm behind it."""
    slurm = dict.fromkeys(("srun", "squeue", "scontrol", "sbatch"), "standin-slurm")
    path = standin_cluster(folder, **profile, **slurm, amd_smi="standin-smi")
    return {"PATH": path, "SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n[0-1]"}


def log_text(times_us, in_place_us=None, nodes=2, program="all_reduce_perf"):
    """Return a run on nodes of two NVIDIA GPUs, from times by size."""
    devices = (
        f"#  Rank {r} Pid 7 on n{r // 2} device 0 [0x1b] NVIDIA H100\n" for r in range(2 * nodes)
    )
    rows = (
        f"{size} {size // 4} float sum -1 {time_us} 1.00 1.50 0 "
        f"{(in_place_us or times_us)[size]} 1.00 1.50 0\n"
        for size, time_us in times_us.items()
    )
    return "".join([f"# Collective test starting: {program}\n", *devices, HEADER, *rows])


def csv_choice(text, collective, size_bytes, nodes, ranks):
    """Return the first row that serves a call, as `algorithm/protocol/channels`."""
    for line in text.splitlines():
        if not line.startswith("#"):
            name, low, high, algorithm, protocol, channels, its_nodes, its_ranks = line.split(",")
            fits = (name, int(its_nodes), int(its_ranks)) == (collective, nodes, ranks)
            if fits and int(low) <= size_bytes <= int(high):
                return f"{algorithm}/{protocol}/{channels}"
    return None
