"""Starting ranks: on this machine, through mpiexec, or under a scheduler."""
