"""What all MPI libraries share: the survey, the selector's files and a job's settings."""
