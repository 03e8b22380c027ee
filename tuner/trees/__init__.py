"""Drawing trees, and reading the ones that MPICH dumps."""
