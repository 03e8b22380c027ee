"""A run's folder: claiming it, and filling it from the store."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import orjson

from topology.errors import TunerError
from topology.files import read_text, write_whole
from tuner.export.publish import EXPORTS, publish, restore, was_handed_out, writing
from tuner.library import ENV_SCRIPT, Library
from tuner.messages import log
from tuner.report import write_report
from tuner.report.summary import summary_of
from tuner.run import Run, check_records, earlier_folder
from tuner.storage.records import RESULT
from tuner.storage.store import FILE_NAME, Store
from tuner.storage.tree_cache import FOLDER_NAME, TreeCache
from tuning_json.table import Rule

_DESCRIPTIONS = ("summary.json", "report.html")


@contextmanager
def claim_folder(folder: Path, library: type[Library]) -> Iterator[Store]:
    """Open the folder's store for writing, unless an export would replace a user's files."""
    if not str(folder.absolute()).isprintable():
        raise TunerError(f"{folder.absolute()!a} is not printable text; choose another --out")
    if not (folder / FILE_NAME).exists():
        for name in (*library.exported_names, *_DESCRIPTIONS, FOLDER_NAME, EXPORTS):
            if (folder / name).exists():
                raise TunerError(f"a run would replace {folder / name}; choose another --out")
    with Store.write(folder) as store:
        check_records(store, [library])
        yield store


def deliver(folder: Path, store: Store, library: type[Library]) -> Run:
    """Write the export, the summary and the report of the store's last result."""
    run = Run.read(folder, store, [library])
    publish(run.library, run.result.plan, run.folder)
    if network := run.network:
        trees = TreeCache(run.folder)
        trees.note_network(network)
        trees.note_rules(_as_rules(run), run.setup.placement)
    describe(run)
    return run


def describe(run: Run) -> None:
    """Write the run's summary and its report."""
    write_summary(run)
    write_report(run)


def write_summary(run: Run) -> None:
    summary = orjson.dumps(summary_of(run), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    write_whole(run.folder / "summary.json", summary.decode())


def keep_earlier_export(run: Run) -> None:
    """Copy a finished run's files to `earlier-N`, ready to deploy, before they are replaced."""
    folder = run.folder
    backup = earlier_folder(folder, len(run.store.all(RESULT)))
    with writing(backup):
        backup.mkdir(exist_ok=True)
        for name in (*run.library.exported_names, *_DESCRIPTIONS):
            if not (folder / name).exists():
                continue
            if name != ENV_SCRIPT:
                shutil.copy(folder / name, backup)
            elif not was_handed_out(name, read_text(folder / name), folder):
                # The copy gets an env.sh that names its own files, so only edits need keeping.
                shutil.copy(folder / name, backup / f"edited-{name}")
    restore(replace(run, folder=backup))
    log.warning(f"replacing the export in {folder}; to roll back: tuner env {backup}")


def _as_rules(run: Run) -> list[Rule]:
    """Return the plan's rules, with each pin as a rule on each searched layout."""
    plan, sizes = run.result.plan, run.setup.sizes
    pinned = (
        Rule(pin.candidate, shape.nodes, shape.nodes, shape.ppn, sizes[0], sizes[-1])
        for pin in plan.pins
        for shape in run.setup.shapes
    )
    return [*plan.where(lambda rule: not rule.is_pin).rules, *pinned]
