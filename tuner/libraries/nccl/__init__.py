"""Tuning NCCL and RCCL with the store, search and statistics that tune MPICH."""
