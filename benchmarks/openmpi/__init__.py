"""Finding out what an installed Open MPI is and does."""
