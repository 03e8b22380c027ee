"""Finds the fastest MPICH collective algorithms for a cluster."""
