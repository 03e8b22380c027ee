"""Notes and warnings for the user, which the command line prints on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("mpi-tuner")


@contextmanager
def silenced() -> Iterator[None]:
    """For work that is done again later, aloud."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
