"""Writing an export's files, and making a folder's files those of its stored result."""

import filecmp
import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.preload.compiler import cache_folder
from topology.errors import TunerError
from topology.files import read_text, scratch_folder, write_whole
from tuner.library import ENV_SCRIPT, Export, Library
from tuner.messages import log
from tuner.plan import Plan
from tuner.run import Run
from tuner.storage.records import EXTENSION, RESULT

EXPORTS = "exports"  # in a run's folder: a copy of each export, which is what jobs are pointed at
_ID_DIGITS = 12
LASTING_PATTERN = f"{EXPORTS}/{'?' * _ID_DIGITS}"  # a site may have a folder named exports too
_COPYING_S = 60  # how far apart a copied folder's files may be in age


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


def _publish_aside(library: Library, plan: Plan, export: Export) -> Path:
    """Return a lasting copy in the user's cache, for a run's folder that is read-only."""
    with writing(cache_folder()):
        cache_folder().mkdir(parents=True, exist_ok=True)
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
    with writing(lasting):
        lasting.mkdir(parents=True, exist_ok=True)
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
    with writing(target):
        shutil.copy(source, target)
        with target.open("rb") as stream:
            os.fsync(stream.fileno())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an error of the file system into a message that this path cannot be written."""
    try:
        yield
    except OSError as error:
        raise TunerError(f"cannot write {path}: {error.strerror}") from error


def restore(run: Run) -> list[str]:
    """Write what is missing or stale, and return the names of the files that the user has edited.

    Those stay. A search that was killed leaves stale files, which are of an earlier result.
    """
    return _restore(run)[1]


def edited_files(run: Run) -> dict[str, str]:
    """Return the texts of the files that the user has edited, by name."""
    texts = (export := run.export).texts
    found = _texts_in(run.folder, export)
    return _edited(run, {name: text for name, text in found.items() if text != texts[name]})


def hand_out(run: Run) -> Path:
    """Restore the run's folder, and return the copy of its export that nothing will change."""
    return _restore(run)[0]


def was_handed_out(name: str, text: str, folder: Path) -> bool:
    """Tell whether one of the folder's lasting copies has a file of this name and text."""
    return any(read_text(kept) == text for kept in folder.glob(f"{EXPORTS}/*/{name}"))


def _restore(run: Run) -> tuple[Path, list[str]]:
    export, folder, plan = run.export, run.folder, run.result.plan
    found = _texts_in(folder, export)
    edited = edited_files(run)
    for collective, text in run.withdrawn:
        log.warning(f"{collective}: {text}")
    for name in edited:
        log.warning(
            f"{name} is not as the store would export it today; "
            "taking it as it is (delete it to have it rebuilt)"
        )
    built = {
        name: partial(folder.joinpath, name)
        for name in export.binaries
        if (folder / name).exists() and not _is_of_an_earlier_release(folder / name)
    }
    texts = {**export.texts, **edited, ENV_SCRIPT: export.texts[ENV_SCRIPT]}
    whole = replace(export, texts=texts, binaries={**export.binaries, **built})
    lasting = lasting_folder(whole, folder)
    wanted = {**texts, ENV_SCRIPT: run.library.export(plan, lasting).texts[ENV_SCRIPT]}
    binaries = [name for name, build in whole.binaries.items() if build()]
    stale = [name for name, text in (wanted | edited).items() if found.get(name) != text]
    stale += [name for name in binaries if name not in built]
    is_kept = _texts_in(lasting, export) == wanted and all((lasting / n).exists() for n in binaries)
    if not os.access(folder, os.W_OK):
        return lasting if is_kept else _publish_aside(run.library, plan, whole), list(edited)
    if stale or not is_kept:
        for name in filter(found.get, stale):
            if not was_handed_out(name, found[name], folder):
                write_whole(folder / f"replaced-{name}", found[name])  # it may hold a user's edits
        with run.store.unchanged():
            publish(run.library, plan, folder, whole)
            if ENV_SCRIPT in edited:
                write_whole(folder / ENV_SCRIPT, edited[ENV_SCRIPT])
    if stale and not run.is_replaced:
        log.info(f"Wrote {', '.join(stale)} in {folder} again from the store.")
    return lasting, list(edited)


def _texts_in(folder: Path, export: Export) -> dict[str, str]:
    return {name: read_text(folder / name) for name in export.texts if (folder / name).exists()}


def _edited(run: Run, differing: dict[str, str]) -> dict[str, str]:
    if ENV_SCRIPT in differing and not _is_edited_script(differing[ENV_SCRIPT], run):
        del differing[ENV_SCRIPT]
    if run.withdrawn or not differing:
        return {}
    earlier = run.store.versions(RESULT, EXTENSION)[:-1]
    replaced = [Run.read(run.folder, store, [type(run.library)]).export.texts for store in earlier]
    texts = run.export.texts
    return {
        name: text
        for name, text in differing.items()
        if all(files.get(name) != text for files in replaced)
        and (name == ENV_SCRIPT or not _is_of_an_earlier_release(run.folder / name))
        # Cut short, or from a release that wrote fewer lines. An empty env.sh turns tuning off.
        and not (name != ENV_SCRIPT and texts[name].startswith(text))
    }


def _is_of_an_earlier_release(file: Path) -> bool:
    """Tell whether it is as a release left it that kept no copy to compare it with.

    Such a file lacks today's guards. A search wrote it before the summary, and an edit comes later.
    """
    summary = file.with_name("summary.json")
    has_no_copy = summary.exists() and not file.with_name(EXPORTS).exists()
    return has_no_copy and file.stat().st_mtime <= summary.stat().st_mtime + _COPYING_S


def _is_edited_script(script: str, run: Run) -> bool:
    """Tell whether a user edited this env.sh. One that names another folder's files is stale."""
    names_files = any(f"/{name}" in script for name in run.library.exported_names)
    names_ours = shlex.quote(str(run.folder / EXPORTS)).strip("'") in script
    return (names_ours or not names_files) and not was_handed_out(ENV_SCRIPT, script, run.folder)
