"""Walking a text file, so that every message can name its line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from topology.errors import TunerError

MAX_LINES = 1_000_000
MAX_TEXT_MIB = 16

_LINE = re.compile(r"^([^#\n]*).*", re.MULTILINE)


def check_text_size(text: str) -> None:
    if len(text) > MAX_TEXT_MIB << 20:
        raise TunerError(f"larger than the limit of {MAX_TEXT_MIB} MiB")
    if text.count("\n") > MAX_LINES:
        raise TunerError(f"more lines than the limit of {MAX_LINES:,}")


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines without `#` comments or blank ones. A leading tab stays: it ends a cell."""
    for number, match in enumerate(_LINE.finditer(text), start=1):
        if match[1].strip():
            yield number, match[1].rstrip()


@contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Starts the message of a TunerError raised inside with a file, a line or a key."""
    try:
        yield
    except TunerError as error:
        raise TunerError(f"{where}: {error}") from error
