"""Writing an export's files."""

import filecmp
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.preload.compiler import cache_folder
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from tuner.library import ENV_SCRIPT, Export, Library
from tuner.plan import Plan

EXPORTS = "exports"  # in a run's folder: a copy of each export, which is what jobs are pointed at
_ID_DIGITS = 12
LASTING_PATTERN = f"{EXPORTS}/{'?' * _ID_DIGITS}"  # a site may have a folder named exports too


def publish(library: Library, plan: Plan, folder: Path, export: Export | None = None) -> Path:
    """Replace the folder's export, and return its lasting copy, whose files env.sh names.

    `export` stands in for the plan's own files. All is written before anything is replaced, so a
    full disk leaves the old export as it was.
    """
    with scratch_folder(folder) as scratch:
        lasting = _write_lasting(library, plan, export or library.export(plan, folder), scratch)
        for name in sorted(library.exported_names, key=lambda name: name == ENV_SCRIPT):
            if (scratch / name).exists():
                (scratch / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    return lasting


def publish_aside(library: Library, plan: Plan, export: Export) -> Path:
    """Return a lasting copy in the user's cache, for a run's folder that is read-only."""
    _make_folder(cache_folder())
    with scratch_folder(cache_folder()) as scratch:
        return _write_lasting(library, plan, export, scratch)


def lasting_folder(export: Export, folder: Path) -> Path:
    """Return where the export is kept. The name follows its content, so it is never replaced."""
    digest = hashlib.sha256(repr(sorted(export.texts.items())).encode())
    for _, build in sorted(export.binaries.items()):
        digest.update(built.read_bytes() if (built := build()) else b"")
    return folder.absolute() / EXPORTS / digest.hexdigest()[:_ID_DIGITS]


def jobs_folder(folder: Path) -> Path:
    """Return where the files of single jobs go, given a run's folder or a lasting copy."""
    home = folder.parent.parent if folder.match(LASTING_PATTERN) else folder
    # An administrator's folder is read-only to the users, whose homes the nodes see too.
    return (home if os.access(home, os.W_OK) else cache_folder()) / "jobs"


@contextmanager
def exported(library: Library, plan: Plan, parent: Path) -> Iterator[Path]:
    """Yield a scratch folder that holds the plan's export, for launches to try."""
    with scratch_folder(parent) as scratch:
        _write(library.export(plan, scratch), scratch)
        yield scratch


def _write_lasting(library: Library, plan: Plan, export: Export, scratch: Path) -> Path:
    """Leave the export in `scratch` too. In a copy that exists, only damage is mended."""
    lasting = lasting_folder(export, scratch.parent)
    script = library.export(plan, lasting).texts[ENV_SCRIPT]
    _write(replace(export, texts={**export.texts, ENV_SCRIPT: script}), scratch)
    _make_folder(lasting)
    for file in sorted(scratch.iterdir(), key=lambda file: file.name == ENV_SCRIPT):
        kept, draft = lasting / file.name, scratch / ".draft"
        if not (kept.exists() and filecmp.cmp(file, kept, shallow=False)):
            _copy(file, draft)
            draft.replace(kept)
    return lasting


def _write(export: Export, folder: Path) -> None:
    for name, text in export.texts.items():
        write_whole(folder / name, text)
    for name, build in export.binaries.items():
        if built := build():
            _copy(built, folder / name)


def _copy(source: Path, target: Path) -> None:
    try:
        shutil.copy(source, target)
        with target.open("rb") as stream:
            os.fsync(stream.fileno())
    except OSError as error:
        raise TunerError(f"cannot write {target}: {error.strerror}") from error


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TunerError(f"cannot write {folder}: {error.strerror}") from error
