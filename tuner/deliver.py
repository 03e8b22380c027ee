"""Filling a run's folder from its store."""

import shutil
from pathlib import Path

import orjson

from topology.errors import TunerError
from topology.files import write_whole
from tuner.export import EXPORTED_NAMES, export
from tuner.messages import log
from tuner.report import write_report
from tuner.run import RESULT, Run
from tuner.store import Store
from tuner.summary import summary_of
from tuner.tree_cache import TreeCache
from tuning_json.table import Rule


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
        for name in (*EXPORTED_NAMES, "summary.json", "report.html"):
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
