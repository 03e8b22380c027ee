"""A plan as MPICH's files, and the variables that put those into effect."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from shlex import quote
from textwrap import indent

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, wave_latencies
from algorithms.mpich.cvars import PREFIX, cvars_beside_files, forcing_cvars
from algorithms.mpich.faults import needs_contiguous
from algorithms.mpich.terms import WAVE, Version
from benchmarks.conformance.cases import Case
from benchmarks.mpich import InstalledMpich
from benchmarks.preload.guard import ANY_LAYOUT, BEFORE, GUARD_LIBRARY, build_guard, guard_variables
from benchmarks.preload.loader import preload_entries
from benchmarks.preload.selector import format_table, required_cvars
from topology.errors import TunerError
from topology.placement import Shape
from tuner.export.publish import LASTING_PATTERN
from tuner.job_settings import JobSettings
from tuner.library import ENV_SCRIPT, Export
from tuner.messages import log
from tuner.mpi.selector_export import COORDINATES, SELECTOR_NAMES, selector_export, with_selector
from tuner.plan import Plan
from tuner.search.rules import bridged
from tuner.storage.records import MpichSetup, Row, Setup
from tuner.validation.statistics import LEAST_GAIN, geometric_mean, is_slower
from tuning_json.mpich.builtin import Layer, Trees
from tuning_json.mpich.graft import graft, set_wave_latencies
from tuning_json.mpich.lint import lint_file, new_errors
from tuning_json.table import Rule

LAYER_FILES = {Layer.MPIR: "tuning.json", Layer.CH4: "ch4.json", Layer.POSIX: "posix.json"}
UNPINNED = "unpinned-"  # starts the name of a layer file's twin, for jobs that get no pin
_CELL_BYTES = 4096  # no cell of shared memory is smaller
_FILE_VARIABLES = [PREFIX + layer.cvar for layer in Layer]
EXPORTED_NAMES = (
    *(prefix + name for prefix in ("", UNPINNED) for name in LAYER_FILES.values()),
    *SELECTOR_NAMES,
    GUARD_LIBRARY,
    ENV_SCRIPT,
)
_KEPT = 8  # trees, since a plan is exported for each launch and again for the folder
_graft = lru_cache(maxsize=_KEPT)(graft)


def trees_of(setup: Setup, mpich: MpichSetup, plan: Plan) -> Trees:
    """Return each layer's tree with the plan's rules grafted in, or refuse an unsafe one."""
    pinned = {pin.collective for pin in plan.pins}
    # A pin was timed under the baseline's compositions, which such rules would change.
    rules = [rule for rule in plan.in_files if rule.collective not in pinned or rule.ppn == 1]
    waves = {}
    for tree in (rule.candidate for rule in (*plan.pins, *plan.in_selector)):
        algorithm = algorithm_of(tree)
        if algorithm and algorithm.wave_in_leaf and tree.get("tree_type") == WAVE:
            waves[algorithm.collective] = wave_latencies(tree)
    version, counts = mpich.installed.version, setup.node_counts
    trees = _graft(mpich.base, tuple(part for r in rules for part in _exact(r, setup)), version)
    for collective, latencies in waves.items():
        trees = set_wave_latencies(trees, collective, latencies)
    # Under the pin, such a leaf gives only its latencies; without it, a plain tree runs.
    variations = [
        replace(rule, candidate=rule.candidate.with_params(tree_type="knomial_1"))
        for rule in plan.rules
        if rule not in plan.parts
    ]
    if variations:
        trees = graft(trees, bridged(variations, counts), version)
    for layer in Layer:
        if trees.text(layer) != mpich.builtin.text(layer):
            _check(trees.text(layer), mpich.base.text(layer), LAYER_FILES[layer], version)
    return trees


def _exact(rule: Rule, setup: Setup) -> Iterator[Rule]:
    """Split a rule on total sizes, so that it keeps all its sizes on each verified layout."""
    cuts = {rule.min_nodes, rule.max_nodes + 1}
    if COLLECTIVES[rule.collective].size_key == "total_msg_size":
        for shape in filter(rule.covers_shape, setup.layouts):
            cuts |= {shape.nodes, shape.nodes + 1}
    for first, stop in pairwise(sorted(cuts)):
        yield replace(rule, min_nodes=first, max_nodes=stop - 1)


@lru_cache(maxsize=_KEPT)
def _check(text: str, base_text: str, name: str, version: Version) -> None:
    """Refuse a tree that has errors beyond those that its --base brought."""
    if errors := new_errors(text, base_text, version):
        raise TunerError(f"nothing was exported, since {name} would be unsafe: {errors[0]}")


def export_of(
    setup: Setup, mpich: MpichSetup, plan: Plan, rows: Sequence[Row], folder: Path
) -> Export:
    """Return the plan's files. The verified `rows` decide where env.sh sets the pins."""
    trees = trees_of(setup, mpich, plan)
    files = _layer_files(trees, mpich.builtin)
    if plan.pins:
        unpinned = _layer_files(trees_of(setup, mpich, plan.without(plan.pins)), mpich.builtin)
        files |= {UNPINNED + name: text for name, text in unpinned.items()}
    placed = max(setup.shapes, key=lambda shape: shape.ranks)  # by the export's own coordinates
    layouts = [each for each in pin_layouts(setup, plan, rows) if each.ppn == placed.ppn]
    lines = Settings(mpich.installed, plan, folder, files).script(folder / COORDINATES, layouts)
    table = format_table(plan.in_selector, mpich.installed)
    selector = selector_export(setup, mpich.installed, plan, table, lines)
    files |= selector.texts
    other_layers_differ = (trees.ch4, trees.posix) != (mpich.base.ch4, mpich.base.posix)
    cvars = cvars_beside_files(rule.candidate for rule in plan.in_files)
    needs_script = bool(plan.pins or plan.in_selector or other_layers_differ or cvars)
    errors_in = partial(_errors_in, mpich.installed.version)
    binaries = dict(selector.binaries)
    binaries[GUARD_LIBRARY] = _guard_if_it_builds
    return Export(
        files,
        binaries,
        needs_script,
        partial(_must_serve, plan, mpich.installed.version),
        errors_in,
    )


def _must_serve(plan: Plan, version: Version, case: Case) -> bool:
    """Excuse the calls that the user has promised not to make, and those that MPICH gets wrong."""
    own = plan.only(case.collective)
    # No rule reaches a user's operation, and MPICH's own choice for this one corrupts memory.
    if case.collective.startswith("reduce_scatter") and not (
        case.is_commutative or case.is_contiguous
    ):
        return False
    # In 4.3, its scatters abort where a cell of shared memory ends within an element.
    if case.collective == "scatter" and version < (5, 0) and not own.in_selector:
        return case.size_bytes < _CELL_BYTES or (case.size_bytes // case.count).bit_count() == 1
    if own.pins and case.collective == "allreduce" and case.has_user_operation:
        return False
    return case.is_contiguous or not any(needs_contiguous(r.candidate) for r in own.in_files)


def _errors_in(version: Version, file: Path) -> list[str]:
    findings = lint_file(file, version)[1] if file.name in LAYER_FILES.values() else []
    return [finding.problem for finding in findings if finding.is_error]


def _layer_files(trees: Trees, builtin: Trees) -> dict[str, str]:
    return {
        name: trees.text(layer)
        for layer, name in LAYER_FILES.items()
        if layer is Layer.MPIR or trees.text(layer) != builtin.text(layer)
    }


def pin_layouts(setup: Setup, plan: Plan, rows: Sequence[Row]) -> list[Shape]:
    """Return the layouts on which every pin gained, and where pins may therefore be set.

    No condition in a file can limit a pin, and pins share their files, so all go together.
    """
    pinned = [pin.collective for pin in plan.pins]
    stands_for = {shape: [shape] for shape in setup.shapes} | {
        region.check: [Shape(nodes, ppn) for ppn in region.ppns for nodes in region.nodes]
        for region in setup.regions
    }
    return sorted(
        layout
        for shape, layouts in stands_for.items()
        if pinned and all(_gained(setup, rows, collective, shape) for collective in pinned)
        for layout in layouts
    )


def _gained(setup: Setup, rows: Sequence[Row], collective: str, shape: Shape) -> bool:
    own = [row for row in rows if row.collective == collective and row.route == "pin"]
    if not own:  # it was confirmed on the searched layouts, and no more is known
        return shape in setup.shapes
    speedups = [row.speedup for row in own if row.shape == shape]
    return (
        any(speedup.low > 1 for speedup in speedups)
        and not any(map(is_slower, speedups))
        and geometric_mean(speedup.ratio for speedup in speedups) >= LEAST_GAIN
    )


@cache
def _guard_if_it_builds() -> Path | None:
    """Return the guard, or None. An export works without it on the library that was tuned."""
    try:
        return build_guard()
    except TunerError as error:
        log.warning(f"the export has no guard, and so env.sh sets no pin: {error}")
        return None


@dataclass(frozen=True)
class Settings:
    """The settings for a folder's export, whose files have these names."""

    installed: InstalledMpich
    plan: Plan
    folder: Path
    names: Collection[str]

    def for_job(self, coordinates: Path | None, pinned_on: Sequence[Shape] = ()) -> JobSettings:
        """Return a job's settings: with the pins if any layout may have them, and any guard."""
        plain = self._plain(coordinates, is_pinned=bool(pinned_on))
        if not (self.folder / GUARD_LIBRARY).exists() or not self._can_preload:
            return plain
        guard = self._guard(coordinates, pinned_on, plain)
        before = {
            BEFORE + name: _sites_own(os.environ.get(name, ""))
            for name in _FILE_VARIABLES
            if name in plain.variables
        }
        prepended = {
            name: ":".join(dict.fromkeys(filter(None, [entry, plain.prepended.get(name)])))
            for name, entry in guard.prepended.items()
        }
        return JobSettings({**plain.variables, **guard.variables, **before}, prepended)

    def script(self, coordinates: Path, pinned_on: Sequence[Shape]) -> str:
        """Return the settings as shell lines. They know no job, so only the guard allows a pin."""
        unpinned, pinned = (self._plain(coordinates, is_pinned) for is_pinned in (False, True))
        pins = {n: v for n, v in pinned.variables.items() if v != unpinned.variables.get(n)}
        # A site's own file is kept for the guard to give back, but not that of another export.
        text = "".join(
            f'export {BEFORE}{name}="${{{name}:+${{{name}##*/{LASTING_PATTERN}/*}}}}"\n'
            for name in _FILE_VARIABLES
            if name in pinned.variables or name in unpinned.variables
        )
        text += unpinned.shell_lines()
        may_pin = [f'[ -n "${{{ANY_LAYOUT}-}}" ]']
        if self._can_preload:
            has_guard = f"[ -r {quote(str(self.folder / GUARD_LIBRARY))} ]"
            text += _if(has_guard, self._guard(coordinates, pinned_on, pinned))
            may_pin += [has_guard] if pinned_on else []
        return text + (_if(" || ".join(may_pin), JobSettings(pins)) if pins else "")

    @property
    def _can_preload(self) -> bool:
        return ":" not in str(self.folder)

    def _plain(self, coordinates: Path | None, is_pinned: bool) -> JobSettings:
        """Return the settings without the guard. With no coordinates, leave out topology trees."""
        plan = self.plan if is_pinned and coordinates else self.plan.without(self.plan.pins)
        prefix = "" if plan.pins == self.plan.pins else UNPINNED
        cvars: dict[str, object] = {
            layer.cvar: self.folder / (prefix + name)
            for layer, name in LAYER_FILES.items()
            if prefix + name in self.names
        }
        cvars |= cvars_beside_files(rule.candidate for rule in plan.in_files)
        if coordinates and (plan.pins or plan.in_selector):
            cvars["COORDINATES_FILE"] = coordinates
            cvars |= required_cvars(plan.in_selector)
            for pin in plan.pins:
                cvars |= forcing_cvars(pin.candidate)
        variables = {PREFIX + name: str(value) for name, value in cvars.items()}
        return with_selector(JobSettings(variables), plan, self.folder, coordinates)

    def _guard(
        self, coordinates: Path | None, pinned_on: Sequence[Shape], plain: JobSettings
    ) -> JobSettings:
        unpinned = self._plain(coordinates, is_pinned=False).variables
        return JobSettings(
            guard_variables(self.installed, unpinned, plain.variables, pinned_on),
            preload_entries(self.folder / GUARD_LIBRARY, "use a folder without a colon"),
        )


def _sites_own(file: str) -> str:
    return "" if fnmatch(file, f"*/{LASTING_PATTERN}/*") else file


def _if(condition: str, settings: JobSettings) -> str:
    return f"if {condition}; then\n{indent(settings.shell_lines(), '    ')}fi\n"
