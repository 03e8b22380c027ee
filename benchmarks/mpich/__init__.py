"""Finding out what an installed MPICH is and does."""
