"""Slurm: the allocation we run in, the launchers that work there, and batch jobs."""

from benchmarks.slurm.allocation import Allocation, current_allocation, topology_text
from benchmarks.slurm.choose import choose_launcher
from benchmarks.slurm.launchers import Srun, srun_launcher

__all__ = [
    "Allocation",
    "Srun",
    "choose_launcher",
    "current_allocation",
    "srun_launcher",
    "topology_text",
]
