"""Notes and warnings for the user, which the command line prints on standard error."""

import logging

log = logging.getLogger("mpi-tuner")
