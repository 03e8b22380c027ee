"""A run's folder as jobs share it: what it covers, copying it, and taking turns with it."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import orjson

from topology.errors import TunerError
from topology.placement import Shape

_LOCK, _COPIED = ".extend.lock", ".copied-results"
_STORE, _SUMMARY, _EXPORTS = "store.jsonl", "summary.json", "exports"
_SUFFIXES = (".json", ".rules", ".txt", ".so", ".sh", ".html")  # of the files that a run writes
_PATIENCE_S, _POLL_S = 30.0, 0.05


@dataclass(frozen=True)
class Covered:
    """The layouts that a run serves, by its summary, which is quicker to read than its store."""

    summary: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        with suppress(OSError, ValueError, TypeError):
            summary = orjson.loads((folder / _SUMMARY).read_bytes())
            if (folder / _STORE).exists() and summary["results"] and summary.get("coverage"):
                return cls(summary)
        from tuner.libraries import open_run
        from tuner.report.summary import summary_of

        return cls(summary_of(open_run(folder)))

    def includes(self, shape: Shape, budget_s: float | None = None) -> bool:
        """Tell whether a layout was timed or has rules. More time may redo a hurried extension."""
        for each in self.summary.get("extensions", ()):
            if Shape(each["nodes"], each["ppn"]) == shape:
                return not (each["cut_short"] and budget_s and budget_s > each["budget_s"])
        has_rules = any(
            size["state"] != "left alone" for band in self._bands(shape) for size in band["sizes"]
        )
        return has_rules or shape in self._layouts("results")

    def usual_ppn(self, nodes: int) -> int:
        """Return the most ranks per node that this count is tuned for, or else any was searched."""
        ppns: list[int] = [
            band["ppn"][1] for band in self.summary["coverage"] if _has(band["nodes"], nodes)
        ]
        searched = self._layouts("results") - self._layouts("extensions")
        return max(ppns or [shape.ppn for shape in searched])

    def _bands(self, shape: Shape) -> Iterator[dict[str, Any]]:
        bands = self.summary["coverage"]
        return (b for b in bands if _has(b["nodes"], shape.nodes) and _has(b["ppn"], shape.ppn))

    def _layouts(self, key: str) -> set[Shape]:
        return {Shape(each["nodes"], each["ppn"]) for each in self.summary.get(key, ())}


def _has(ends: list[int], count: int) -> bool:
    return ends[0] <= count <= ends[1]


@contextmanager
def locked(folder: Path, create: bool = False, to_write: bool = False) -> Iterator[None]:
    """Keep extensions from writing to the folder or, `to_write`, everybody from using it.

    A reader goes on without the lock where there is none, or its holder seems stuck.
    """
    is_needed = create or to_write
    with ExitStack() as stack:
        try:
            stream = stack.enter_context((folder / _LOCK).open("ab" if is_needed else "rb"))
            _wait_for(stream.fileno(), fcntl.LOCK_EX if to_write else fcntl.LOCK_SH)
        except OSError as error:
            if is_needed:
                raise TunerError(
                    f"cannot lock {folder} ({error.strerror})", "give --out a folder of your own"
                ) from error
        yield


def _wait_for(descriptor: int, mode: int) -> None:
    end_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < end_s:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        time.sleep(_POLL_S)
    fcntl.flock(descriptor, mode | fcntl.LOCK_NB)


def copy_run(source: Path, target: Path, shape: Shape | None) -> None:
    """Copy a run, unless the target is a copy of its last search that serves the layout as well.

    Nothing but an earlier copy is replaced.
    """
    if not str(target.absolute()).isprintable():
        raise TunerError(f"{target.absolute()!a} is not printable text; choose another --out")
    try:
        target.mkdir(parents=True, exist_ok=True)
        with locked(target, to_write=True), locked(source):
            store = (source / _STORE).read_bytes()
            files = [file for file in source.iterdir() if file.suffix in _SUFFIXES]
            if not _is_good_enough(target, store, source, shape):
                _check_is_ours(target, [*(file.name for file in files), _STORE, _EXPORTS])
                with (target / _COPIED).open("a") as results:
                    print(_last_result(store), file=results)
                kept = [*source.glob(f"{_EXPORTS}/{'?' * 12}/*"), *files, source / _STORE]
                for file in filter(Path.is_file, kept):
                    _copy(file, target / file.relative_to(source))
    except OSError as error:
        raise TunerError(
            f"cannot copy {source} to {target} ({error.filename}: {error.strerror})"
        ) from error


def _is_good_enough(target: Path, store: bytes, source: Path, shape: Shape | None) -> bool:
    if not (target / _STORE).exists():
        return False
    if _last_result((target / _STORE).read_bytes()) != _last_result(store):
        return False
    is_served = not shape or Covered.read(target).includes(shape)
    return is_served or not (shape and Covered.read(source).includes(shape))


def _check_is_ours(target: Path, names: list[str]) -> None:
    copied = (target / _COPIED).read_text().split() if (target / _COPIED).exists() else []
    if (target / _STORE).exists():
        if _last_result((target / _STORE).read_bytes()) not in copied:
            raise TunerError(f"{target} holds a run of its own; choose another --out")
    elif not copied and (taken := [name for name in names if (target / name).exists()]):
        raise TunerError(f"a copy would replace {target / taken[0]}; choose another --out")


def _last_result(store: bytes) -> str:
    """Return a digest of the last result of a search, which extensions leave as it is."""
    line = store.rpartition(b'\n{"result":')[2].partition(b"\n")[0]
    return hashlib.sha256(line).hexdigest()


def _copy(source: Path, target: Path) -> None:
    """Replace a file whole. It keeps its age, which tells an edit, but not a site's permissions."""
    draft, facts = target.with_name(f".{target.name}.{os.getpid()}"), source.stat()
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, draft)
    os.utime(draft, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    draft.replace(target)
