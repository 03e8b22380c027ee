"""Making a folder's files those of its stored result."""

import os
import shlex
from dataclasses import replace
from functools import partial

from topology.errors import TunerError
from topology.files import read_text
from tuner.export.publish import publish
from tuner.library import ENV_SCRIPT
from tuner.messages import log
from tuner.run import Run
from tuner.storage.records import RESULT


def restore(run: Run) -> list[str]:
    """Write what is missing or stale, and return the names of the files that the user has edited.

    Those stay. A search that was killed leaves stale files, which are of an earlier result.
    """
    export, folder = run.export, run.folder
    found = {name: read_text(folder / name) for name in export.texts if (folder / name).exists()}
    edited = _edited(run, {n: text for n, text in found.items() if text != export.texts[n]})
    for collective, text in run.withdrawn:
        log.warning(f"{collective}: {text}")
    for name in edited:
        log.warning(
            f"{name} is not as the store would export it today; "
            "taking it as it is (delete it to have it rebuilt)"
        )
    texts = {**export.texts, **edited}
    built = {name: partial(folder.joinpath, name) for name in export.binaries}
    built = {name: path for name, path in built.items() if path().exists()}
    stale = [name for name in texts if found.get(name) != texts[name]]
    stale += export.binaries.keys() - built.keys()
    if stale and os.access(folder, os.W_OK):
        whole = replace(export, texts=texts, binaries={**export.binaries, **built})
        with run.store.unchanged():
            publish(run.library, whole, folder)
        if not run.is_replaced:
            log.info(f"Wrote {', '.join(stale)} in {folder} again from the store.")
    elif needed := [name for name in stale if name != ENV_SCRIPT]:
        raise TunerError(
            f"{folder} lacks the current {', '.join(needed)} and is read-only; "
            "its owner can mend that by running tuner env on it"
        )
    return list(edited)


def _edited(run: Run, differing: dict[str, str]) -> dict[str, str]:
    if run.withdrawn or not differing:
        return {}
    earlier = run.store.versions(RESULT)[:-1]
    replaced = [Run.read(run.folder, store, [type(run.library)]).export.texts for store in earlier]
    texts = run.export.texts
    return {
        name: text
        for name, text in differing.items()
        if all(files.get(name) != text for files in replaced)
        and not (name == ENV_SCRIPT and _names_another_folder(text, run))
        # Cut short, or from a release that wrote fewer lines. An empty env.sh turns tuning off.
        and not (name != ENV_SCRIPT and texts[name].startswith(text))
    }


def _names_another_folder(script: str, run: Run) -> bool:
    """Whether an env.sh was moved or copied here from elsewhere."""
    named = [run.folder / name for name in run.library.exported_names if f"/{name}" in script]
    return bool(named) and not any(shlex.quote(str(path)) in script for path in named)
