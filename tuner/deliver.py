"""Filling a run's folder from its store."""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import orjson

from topology.errors import TunerError
from topology.files import read_text, write_whole
from tuner.export import EXPORTED_NAMES, export, files_of
from tuner.messages import log
from tuner.report import write_report
from tuner.run import RESULT, Run
from tuner.script import ENV_SCRIPT, LAYER_FILES, SELECTOR_LIBRARY
from tuner.store import FILE_NAME, Store
from tuner.summary import summary_of
from tuner.tree_cache import FOLDER_NAME, TreeCache
from tuning_json.builtin import Layer
from tuning_json.table import Rule

_DELIVERED_NAMES = (*EXPORTED_NAMES, "summary.json", "report.html")


def claim_folder(folder: Path) -> AbstractContextManager[Store]:
    """The folder's store, for writing, unless an export would replace files that are not ours."""
    if not str(folder.absolute()).isprintable():
        raise TunerError(f"{folder.absolute()!a} is not printable text; choose another --out")
    if not (folder / FILE_NAME).exists():
        for name in (*_DELIVERED_NAMES, FOLDER_NAME):
            if (folder / name).exists():
                raise TunerError(f"a run would replace {folder / name}; choose another --out")
    return Store.write(folder)


def restore(run: Run) -> Mapping[str, str]:
    """The export's texts, after writing those that are missing or name another folder."""
    texts = files_of(run.setup, run.result.plan, run.folder)
    stale = {name: text for name, text in texts.items() if not (run.folder / name).exists()}
    if ENV_SCRIPT not in stale:
        script = read_text(run.folder / ENV_SCRIPT)
        tuning_file = LAYER_FILES[Layer.MPIR]
        if tuning_file in script and shlex.quote(str(run.folder / tuning_file)) not in script:
            stale[ENV_SCRIPT] = texts[ENV_SCRIPT]
    if os.access(run.folder, os.W_OK):
        for name, text in stale.items():
            write_whole(run.folder / name, text)
            log.info(f"Wrote {run.folder / name} again from the store.")
        if run.result.plan.selector_rules and not (run.folder / SELECTOR_LIBRARY).exists():
            export(run.setup, run.result.plan, run.folder)
    return texts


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


def keep_earlier_export(folder: Path, store: Store) -> None:
    """Before a finished run's files are replaced."""
    if not (results := store.all(RESULT)):
        return
    backup = folder / f"earlier-{len(results)}"
    try:
        backup.mkdir(exist_ok=True)
        for name in _DELIVERED_NAMES:
            if (folder / name).exists():
                shutil.copy(folder / name, backup)
    except OSError as error:
        raise TunerError(f"cannot write {backup}: {error.strerror}") from error
    log.warning(f"replacing the export in {folder}; a copy of the earlier one is in {backup}")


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
