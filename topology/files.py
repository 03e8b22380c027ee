"""Reading users' files within limits, and replacing our own."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from topology.errors import TunerError

MAX_FILE_BYTES = 256 << 20
_PIECE_CHARS = 1 << 16  # one read of the whole limit would reserve all of it
_SCRATCH_PREFIX = ".scratch-"

MAX_LINES = 1_000_000
MAX_TEXT_MIB = 16

_LINE = re.compile(r"^([^#\n]*).*", re.MULTILINE)


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the text of a file or pipe, without a byte-order mark and with plain line ends."""
    return _read(path, max_bytes, "utf-8-sig", newline=None)


def read_as_saved(path: Path, max_bytes: int) -> str:
    """Return the text of a file or pipe, with its byte-order mark and its own line ends."""
    return _read(path, max_bytes, "utf-8", newline="")


def _read(path: Path, max_bytes: int, encoding: str, newline: str | None) -> str:
    try:
        with path.open(encoding=encoding, newline=newline) as stream:
            pieces = iter(partial(stream.read, _PIECE_CHARS), "")
            text = "".join(islice(pieces, max_bytes // _PIECE_CHARS + 1))
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise TunerError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if len(text) > max_bytes:
        raise TunerError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
    return text


def write_whole(path: Path, text: str, durable: bool = True) -> None:
    """Replace a file whole or not at all. Only a `durable` one is sure to survive a power cut."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8") as stream:
                stream.write(text)
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TunerError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    try:
        scratch = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=parent)
    except OSError as error:
        raise TunerError(f"cannot write in {parent}: {error.strerror}") from error
    with scratch as name:
        yield Path(name).absolute()


def clear_scratch_folders(parent: Path) -> None:
    """Remove the scratch folders that a killed process left."""
    for leftover in parent.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def check_text_size(text: str) -> None:
    if len(text) > MAX_TEXT_MIB << 20:
        raise TunerError(f"larger than the limit of {MAX_TEXT_MIB} MiB")
    if text.count("\n") > MAX_LINES:
        raise TunerError(f"more lines than the limit of {MAX_LINES:,}")


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield numbered lines without comments or blanks. A leading tab stays: it ends a cell."""
    for number, match in enumerate(_LINE.finditer(text), start=1):
        if match[1].strip():
            yield number, match[1].rstrip()


@contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Start the message of a TunerError raised inside with a file, a line or a key."""
    try:
        yield
    except TunerError as error:
        raise TunerError(f"{where}: {error}") from error
