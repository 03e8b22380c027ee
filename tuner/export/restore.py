"""Making a folder's files those of its stored result."""

import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from topology.files import read_text, write_whole
from tuner.export.publish import EXPORTS, lasting_folder, publish, publish_aside
from tuner.library import ENV_SCRIPT, Export
from tuner.messages import log
from tuner.run import Run
from tuner.storage.records import RESULT

_COPYING_S = 60  # how far apart a copied folder's files may be in age


def restore(run: Run) -> list[str]:
    """Write what is missing or stale, and return the names of the files that the user has edited.

    Those stay. A search that was killed leaves stale files, which are of an earlier result.
    """
    return _restore(run)[1]


def hand_out(run: Run) -> Path:
    """Restore the run's folder, and return the copy of its export that nothing will change."""
    return _restore(run)[0]


def was_written_by_us(script: str, folder: Path) -> bool:
    """Tell whether the text is that of an env.sh that this folder has handed out."""
    return _was_handed_out(ENV_SCRIPT, script, folder)


def _was_handed_out(name: str, text: str, folder: Path) -> bool:
    return any(read_text(kept) == text for kept in folder.glob(f"{EXPORTS}/*/{name}"))


def _restore(run: Run) -> tuple[Path, list[str]]:
    export, folder, plan = run.export, run.folder, run.result.plan
    found = _texts_in(folder, export)
    edited = _edited(run, {n: text for n, text in found.items() if text != export.texts[n]})
    for collective, text in run.withdrawn:
        log.warning(f"{collective}: {text}")
    for name in edited:
        log.warning(
            f"{name} is not as the store would export it today; "
            "taking it as it is (delete it to have it rebuilt)"
        )
    built = {name: partial(folder.joinpath, name) for name in export.binaries}
    built = {
        n: path
        for n, path in built.items()
        if path().exists() and not _is_of_an_earlier_release(path())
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
        return lasting if is_kept else publish_aside(run.library, plan, whole), list(edited)
    if stale or not is_kept:
        for name in filter(found.get, stale):
            if not _was_handed_out(name, found[name], folder):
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
    earlier = run.store.versions(RESULT)[:-1]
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
    """One that names files outside this folder's lasting copies is stale, whoever wrote it."""
    names_files = any(f"/{name}" in script for name in run.library.exported_names)
    names_ours = shlex.quote(str(run.folder / EXPORTS)).strip("'") in script
    return (names_ours or not names_files) and not was_written_by_us(script, run.folder)
