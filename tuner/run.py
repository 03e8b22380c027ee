"""A finished run, read from its folder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from algorithms.candidate import Delivery
from algorithms.compositions import flaws_in_selectors, is_selectors
from topology.errors import TunerError
from topology.model import Network
from topology.placement import Shape
from tuner.library import Export, Library, check_plans
from tuner.plan import Note, Plan
from tuner.search.rules import bridged
from tuner.storage.extensions import extended
from tuner.storage.records import EXTENSION, KINDS, RESULT, SETUP, Extension, Result, Row, Setup
from tuner.storage.store import FILE_NAME, Store


@dataclass(frozen=True)
class Run:
    folder: Path
    store: Store
    library: Library
    result: Result  # without the rules that have since been found unsafe
    withdrawn: tuple[Note, ...] = ()  # a note on each of those rules
    extensions: tuple[Extension, ...] = ()  # since the last search; the setup and result have them
    unextended: "Run | None" = None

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
        if library.mpi and not result.has_regions:
            unpinned = plan.without(plan.pins).rules
            plan = plan.by(Delivery.ENVIRONMENT) + Plan(bridged(unpinned, setup.node_counts))
        plan, withdrawn = library.without_known_faults(plan)
        result = replace(result, plan=plan, notes=(*result.notes, *withdrawn), has_regions=True)
        run = cls(folder.absolute(), store, library, result, tuple(withdrawn))
        return run.extended_by(store.all(EXTENSION)[len(finished.all(EXTENSION)) :])

    def extended_by(self, extensions: Sequence[Extension]) -> "Run":
        """Return the last search's run with these further layouts."""
        run = self.searched
        if not extensions:
            return run
        setup, result = extended(run.setup, run.result, extensions)
        store = self.store.versions(RESULT)[-1].amended(SETUP, setup).amended(RESULT, result)
        library = run.library.stored_in(store, setup)
        assert library
        plan, withdrawn = library.without_known_faults(result.plan)
        result = replace(result, plan=plan, notes=(*result.notes, *withdrawn))
        withdrawn = [*run.withdrawn, *withdrawn]
        return Run(
            run.folder, self.store, library, result, tuple(withdrawn), tuple(extensions), run
        )

    @property
    def searched(self) -> "Run":
        """The run as its last search left it."""
        return self.unextended or self

    def plan_on(self, shape: Shape) -> Plan:
        """Return the plan, less its pins on an extended run's layouts that did not time them."""
        return (
            self._unpinned_plan
            if self.extensions and shape not in self._pinned
            else self.result.plan
        )

    @cached_property
    def _pinned(self) -> set[Shape]:
        rows = self.result.all_rows
        timed = {row.shape for row in rows if row.route is Delivery.ENVIRONMENT}
        regions = (r for r in self.searched.setup.regions if r.check in timed)
        return timed | {Shape(n, ppn) for r in regions for n in r.nodes for ppn in r.ppns}

    @cached_property
    def _unpinned_plan(self) -> Plan:
        return self.result.plan.without(self.result.plan.pins)

    @property
    def setup(self) -> Setup:
        return self.library.setup

    @property
    def network(self) -> Network | None:
        """The network of the cost model, if the library has one."""
        return self.library.mpi.fitted_network if self.library.mpi else None

    @property
    def library_path(self) -> Path | None:
        return self.library.mpi.installed.path if self.library.mpi else None

    @cached_property
    def export(self) -> Export:
        return self.library.export(self.result.plan, self.folder)

    @property
    def is_replaced(self) -> bool:
        """Whether this is an `earlier-N` folder, whose records are in its parent's store."""
        return bool(self.store.path and self.store.path.parent.absolute() != self.folder)


def earlier_folder(folder: Path, number: int) -> Path:
    """Return where the export of a run's first, second, ... result is kept once it is replaced."""
    return folder / f"earlier-{number}"


def store_of(folder: Path) -> Store:
    """Read a folder's store. For `earlier-N`, that is its parent's store as it was back then."""
    named = re.fullmatch("earlier-([1-9][0-9]*)", folder.absolute().name)
    if named and not (folder / FILE_NAME).exists():
        for version in reversed(Store.read(folder.absolute().parent).versions(RESULT, EXTENSION)):
            if len(version.all(RESULT)) == int(named[1]):
                return version
    return Store.read(folder)


def check_records(store: Store, libraries: Sequence[type[Library]]) -> None:
    """Refuse records that are well formed, but that no search wrote."""
    store.check_kinds(KINDS)
    store.check(SETUP, _damage_in_setup)
    if setup := store.last(SETUP):
        check_plans(store, partial(_damage_in, setup))
        store.check(EXTENSION, partial(_damage_in_extension, setup))
        _library_of(store, setup, libraries)


def _library_of(store: Store, setup: Setup, libraries: Sequence[type[Library]]) -> Library | None:
    return next(filter(None, (library.stored_in(store, setup) for library in libraries)), None)


def _damage_in_setup(setup: Setup) -> Iterator[str]:
    counts = [count for shape in setup.shapes for count in (shape.nodes, shape.ppn)]
    if min(counts, default=0) < 1 or min(setup.sizes, default=-1) < 0:
        yield "its layouts or sizes are missing"


def _damage_in_extension(setup: Setup, extension: Extension) -> Iterator[str]:
    own = replace(setup, shapes=(extension.shape,))
    yield from _damage_in_setup(own)
    yield from _damage_in(own, extension.plan, extension.rows)


def _damage_in(setup: Setup, plan: Plan, rows: Sequence[Row]) -> Iterator[str]:
    for rule in plan.rules:
        is_searched = any(map(rule.covers_shape, setup.layouts))
        if not (is_searched and 0 <= rule.min_bytes <= rule.max_bytes):
            yield f"a rule of {rule.collective} covers nothing that was searched"
        if rule.delivery is Delivery.DEFAULT:
            yield f"a rule of {rule.collective} has no delivery"
        if is_selectors(rule.candidate) and rule.delivery is not Delivery.PRELOAD:
            yield "only the selector can run an algorithm of its own"
    for row in rows:
        if not setup.covers(row.shape) or min(row.default_us, row.tuned_us, row.speedup.ratio) <= 0:
            yield f"a row of {row.collective} cannot have been measured"
    chosen = [*(rule.candidate for rule in plan.rules), *(row.choice for row in rows)]
    for candidate in filter(is_selectors, chosen):
        yield from flaws_in_selectors(candidate)
