"""Log notes and warnings, which the command line prints on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("mpi-tuner")


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back all messages, for work that will be done again and give them then."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
