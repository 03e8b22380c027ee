"""Slurm: the allocation we run in, the launchers that work there, and batch jobs."""
