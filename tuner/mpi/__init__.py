"""What the folders of all MPI libraries share: the survey, and launching at a site."""
