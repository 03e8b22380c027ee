"""What MPICH can run and what that costs. No MPI and no subprocess."""
