"""Draw trees, and read the ones that MPICH dumps."""
