"""Describes MPICH's algorithms, their parameters and preconditions, and its known faults."""
