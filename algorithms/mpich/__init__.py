"""MPICH's catalogue: its algorithms, their parameters and preconditions, and its known faults."""
