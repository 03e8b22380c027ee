"""Writing an export's files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from topology.files import scratch_folder, write_whole
from tuner.library import ENV_SCRIPT, Export, Library
from tuner.plan import Plan


def publish(library: Library, export: Export, folder: Path) -> None:
    """Replace the folder's export. However this ends, env.sh loads a whole export or is absent.

    All is written before anything is replaced, so a full disk leaves the old export as it was.
    """
    with scratch_folder(folder) as scratch:
        _write(export, scratch)
        (folder / ENV_SCRIPT).unlink(missing_ok=True)
        for name in sorted(library.exported_names, key=lambda name: name == ENV_SCRIPT):
            if (scratch / name).exists():
                (scratch / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


@contextmanager
def exported(library: Library, plan: Plan, parent: Path) -> Iterator[Path]:
    """A scratch folder that holds the plan's export, for launches to try."""
    with scratch_folder(parent) as scratch:
        _write(library.export(plan, scratch), scratch)
        yield scratch


def _write(export: Export, folder: Path) -> None:
    for name, text in export.texts.items():
        write_whole(folder / name, text)
    for name, build in export.binaries.items():
        shutil.copy(build(), folder / name)
