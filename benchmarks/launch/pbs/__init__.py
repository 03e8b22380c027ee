"""PBS: the job we run in, and the launchers that work there."""
