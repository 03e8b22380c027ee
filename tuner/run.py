"""A finished run, read from its folder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topology.errors import TunerError
from tuner.library import Export, Library
from tuner.plan import Note, Plan
from tuner.search.rules import bridged
from tuner.storage.records import DECISION, KINDS, RESULT, SETUP, Result, Row, Setup
from tuner.storage.store import FILE_NAME, Store


@dataclass(frozen=True)
class Run:
    folder: Path
    store: Store
    library: Library
    result: Result  # less what has since been found unsafe
    withdrawn: tuple[Note, ...] = ()  # on each such part

    @classmethod
    def read(cls, folder: Path, store: Store, libraries: Sequence[type[Library]]) -> "Run":
        check_records(store, libraries)
        # A later command may have surveyed again without finishing.
        finished = [store, *store.versions(RESULT)][-1]
        setup, result = finished.last(SETUP), finished.last(RESULT)
        if not setup or not result:
            raise TunerError(f"the search in {folder} has not finished; run it again to resume")
        if not (library := _library_of(finished, setup, libraries)):
            raise TunerError(f"the store in {folder} names no library; search again")
        plan = result.plan
        if library.interpolates and not result.has_regions:
            rules, selected = (
                bridged(r, setup.node_counts) for r in (plan.rules, plan.selector_rules)
            )
            plan = replace(plan, rules=rules, selector_rules=selected)
        plan, withdrawn = library.without_known_faults(plan)
        result = replace(result, plan=plan, notes=(*result.notes, *withdrawn), has_regions=True)
        return cls(folder.absolute(), store, library, result, tuple(withdrawn))

    @property
    def setup(self) -> Setup:
        return self.library.setup

    @property
    def export(self) -> Export:
        return self.library.export(self.result.plan, self.folder)

    @property
    def is_replaced(self) -> bool:
        """Whether this is an `earlier-N` folder, whose records are in its parent's store."""
        return bool(self.store.path and self.store.path.parent.absolute() != self.folder)


def earlier_folder(folder: Path, number: int) -> Path:
    """Where the export of a run's first, second, ... result is kept once it is replaced."""
    return folder / f"earlier-{number}"


def store_of(folder: Path) -> Store:
    """For an `earlier-N` folder, its parent's store as it was when that export was made."""
    named = re.fullmatch("earlier-([1-9][0-9]*)", folder.absolute().name)
    if named and not (folder / FILE_NAME).exists():
        for version in Store.read(folder.absolute().parent).versions(RESULT)[int(named[1]) - 1 :]:
            return version
    return Store.read(folder)


def check_records(store: Store, libraries: Sequence[type[Library]]) -> None:
    """Refuse records that are well formed, but that no search wrote."""
    store.check_kinds(KINDS)
    store.check(SETUP, _damage_in_setup)
    if (setup := store.last(SETUP)) and (library := _library_of(store, setup, libraries)):
        store.check(DECISION, lambda decision: _damage_in(library, decision.plan))
        store.check(RESULT, lambda result: _damage_in(library, result.plan, result.rows))


def _library_of(store: Store, setup: Setup, libraries: Sequence[type[Library]]) -> Library | None:
    return next(filter(None, (library.stored_in(store, setup) for library in libraries)), None)


def _damage_in_setup(setup: Setup) -> Iterator[str]:
    counts = [count for shape in setup.shapes for count in (shape.nodes, shape.ppn)]
    if min(counts, default=0) < 1 or min(setup.sizes, default=-1) < 0:
        yield "its layouts or sizes are missing"


def _damage_in(library: Library, plan: Plan, rows: Sequence[Row] = ()) -> Iterator[str]:
    setup = library.setup
    shapes = setup.layouts
    for rule in plan.all_rules:
        if not 0 <= rule.min_bytes <= rule.max_bytes or not any(map(rule.covers_shape, shapes)):
            yield f"a rule of {rule.collective} covers nothing that was searched"
    for row in rows:
        if not setup.covers(row.shape) or min(row.default_us, row.tuned_us, row.speedup.ratio) <= 0:
            yield f"a row of {row.collective} cannot have been measured"
    yield from library.damage_in(plan, rows)
