"""Describes what each library can run and what that costs. It starts no MPI and no process."""
