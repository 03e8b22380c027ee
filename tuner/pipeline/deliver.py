"""Filling a run's folder from its store."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import orjson

from benchmarks.preload.selector import build_selector
from topology.errors import TunerError
from topology.files import read_text, write_whole
from tuner.libraries.mpich.export import EXPORTED_NAMES, export, files_of, publish
from tuner.libraries.mpich.script import COORDINATES, ENV_SCRIPT, SELECTOR_LIBRARY
from tuner.messages import log
from tuner.report import write_report
from tuner.report.summary import summary_of
from tuner.run import RESULT, Run, check_records, earlier_folder
from tuner.storage.store import FILE_NAME, Store
from tuner.storage.tree_cache import FOLDER_NAME, TreeCache
from tuning_json.table import Rule

FilesOfRun = Callable[[Run], Mapping[str, str]]
_DELIVERED_NAMES = (*EXPORTED_NAMES, "summary.json", "report.html")


@contextmanager
def claim_folder(folder: Path) -> Iterator[Store]:
    """The folder's store, for writing, unless an export would replace files that are not ours."""
    if not str(folder.absolute()).isprintable():
        raise TunerError(f"{folder.absolute()!a} is not printable text; choose another --out")
    if not (folder / FILE_NAME).exists():
        for name in (*_DELIVERED_NAMES, FOLDER_NAME):
            if (folder / name).exists():
                raise TunerError(f"a run would replace {folder / name}; choose another --out")
    with Store.write(folder) as store:
        check_records(store)
        yield store


def restore(run: Run, files_of_run: FilesOfRun, announce: bool = True) -> Mapping[str, str]:
    """The export's texts, after making the folder's files those of the stored result.

    A search that was killed leaves files of an earlier result. Files that the user edited stay.
    """
    texts = files_of_run(run)
    found = {name: read_text(run.folder / name) for name in texts if (run.folder / name).exists()}
    differing = {name: text for name, text in found.items() if text != texts[name]}
    earlier = run.store.versions(RESULT)[:-1] if differing else []
    replaced = [files_of_run(Run.open(run.folder, version)) for version in earlier]
    edited = {
        name: text
        for name, text in differing.items()
        if not run.withdrawn
        and name != COORDINATES  # version 1.0 wrote no spare lines
        and all(files.get(name) != text for files in replaced)
        and not (name == ENV_SCRIPT and _names_another_folder(text, run.folder))
    }
    for collective, text in run.withdrawn:
        log.warning(f"{collective}: {text}")
    for name in edited:
        log.warning(
            f"{name} is not as the store would export it today; "
            "taking it as it is (delete it to have it rebuilt)"
        )
    stale = [name for name, text in texts.items() if found.get(name) != edited.get(name, text)]
    selector = run.folder / SELECTOR_LIBRARY
    copies = {SELECTOR_LIBRARY: selector} if run.result.plan.selector_rules else {}
    if copies and not selector.exists():
        stale.append(SELECTOR_LIBRARY)
        copies[SELECTOR_LIBRARY] = build_selector(run.mpich.library)
    if stale and os.access(run.folder, os.W_OK):
        with run.store.unchanged():
            publish(run.folder, {**texts, **edited}, copies)
        if announce:
            log.info(f"Wrote {', '.join(stale)} in {run.folder} again from the store.")
    elif needed := [name for name in stale if name != ENV_SCRIPT]:
        raise TunerError(
            f"{run.folder} lacks the current {', '.join(needed)} and is read-only; "
            "its owner can mend that by running tuner env on it"
        )
    return texts


def _names_another_folder(script: str, folder: Path) -> bool:
    """Whether an env.sh was moved or copied here from elsewhere."""
    named = [name for name in EXPORTED_NAMES if f"/{name}" in script]
    return bool(named) and not any(shlex.quote(str(folder / name)) in script for name in named)


def mpich_files(run: Run) -> Mapping[str, str]:
    return files_of(run.setup, run.result.plan, run.folder)


def deliver(run: Run) -> None:
    export(run.setup, run.result.plan, run.folder)
    trees = TreeCache(run.folder)
    trees.note_network(run.mpich.fitted_network)
    trees.note_rules(_all_rules(run), run.setup.placement)
    describe(run)


def describe(run: Run) -> None:
    summary = orjson.dumps(summary_of(run), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    write_whole(run.folder / "summary.json", summary.decode())
    write_report(run)


def keep_earlier_export(folder: Path, store: Store, files_of_run: FilesOfRun) -> None:
    """Copy a finished run's files to `earlier-N`, ready to deploy, before they are replaced."""
    if not (results := store.all(RESULT)):
        return
    backup = earlier_folder(folder, len(results))
    script = files_of_run(Run.open(folder, store))[ENV_SCRIPT]
    try:
        backup.mkdir(exist_ok=True)
        for name in _DELIVERED_NAMES:
            if (folder / name).exists() and name != ENV_SCRIPT:
                shutil.copy(folder / name, backup)
        # The copy gets an env.sh that names its own files, so only the user's edits need keeping.
        if (folder / ENV_SCRIPT).exists() and read_text(folder / ENV_SCRIPT) != script:
            shutil.copy(folder / ENV_SCRIPT, backup / f"edited-{ENV_SCRIPT}")
    except OSError as error:
        raise TunerError(f"cannot write {backup}: {error.strerror}") from error
    restore(Run.open(backup, store), files_of_run, announce=False)
    log.warning(f"replacing the export in {folder}; to roll back: tuner env {backup}")


def _all_rules(run: Run) -> list[Rule]:
    plan, sizes = run.result.plan, run.setup.sizes
    rules = [*plan.rules, *plan.selector_rules]
    for pin in plan.pins:
        rules += pin.variations
        rules += [
            Rule(pin.candidate, shape.nodes, shape.nodes, shape.ppn, sizes[0], sizes[-1])
            for shape in run.setup.shapes
        ]
    return rules
