"""A plan as MPICH's files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, wave_latencies
from algorithms.mpich.cvars import cvars_beside_files
from algorithms.mpich.faults import needs_contiguous
from algorithms.mpich.terms import WAVE, Version
from benchmarks.conformance.cases import Case
from benchmarks.preload.guard import GUARD_LIBRARY
from benchmarks.preload.selector import format_table
from topology.errors import TunerError
from tuner.job_settings import JobSettings
from tuner.libraries.mpich.script import LAYER_FILES, UNPINNED, Settings, guard_if_it_builds
from tuner.library import ENV_SCRIPT, Export
from tuner.mpi.pin_layouts import pin_layouts
from tuner.mpi.selector_export import COORDINATES, SELECTOR_NAMES, format_script, selector_export
from tuner.plan import Plan
from tuner.search.rules import bridged
from tuner.storage.records import MpichSetup, Row, Setup
from tuning_json.mpich.builtin import Layer, Trees
from tuning_json.mpich.graft import graft, set_wave_latencies
from tuning_json.mpich.lint import lint_file, new_errors
from tuning_json.table import Rule

EXPORTED_NAMES = (
    *(prefix + name for prefix in ("", UNPINNED) for name in LAYER_FILES.values()),
    *SELECTOR_NAMES,
    GUARD_LIBRARY,
    ENV_SCRIPT,
)


def trees_of(setup: Setup, mpich: MpichSetup, plan: Plan) -> Trees:
    """Each layer's tree, with the rules grafted in and checked."""
    pinned = {pin.collective for pin in plan.pins}
    # A pin was timed under the baseline's compositions, which such rules would change.
    rules = [rule for rule in plan.in_files if rule.collective not in pinned or rule.ppn == 1]
    waves = {}
    for tree in (rule.candidate for rule in (*plan.pins, *plan.in_selector)):
        algorithm = algorithm_of(tree)
        if algorithm and algorithm.wave_in_leaf and tree.get("tree_type") == WAVE:
            waves[algorithm.collective] = wave_latencies(tree)
    version, counts = mpich.installed.version, setup.node_counts
    trees = graft(mpich.base, [part for r in rules for part in _exact(r, setup)], version)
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
    """A rule on totals in parts, so that it keeps all its sizes on the layouts that verify it."""
    cuts = {rule.min_nodes, rule.max_nodes + 1}
    if COLLECTIVES[rule.collective].size_key == "total_msg_size":
        for shape in filter(rule.covers_shape, setup.layouts):
            cuts |= {shape.nodes, shape.nodes + 1}
    for first, stop in pairwise(sorted(cuts)):
        yield replace(rule, min_nodes=first, max_nodes=stop - 1)


def _check(text: str, base_text: str, name: str, version: Version) -> None:
    """A --base may bring faults of its own, but an export adds none."""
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
    table = format_table(plan.in_selector, mpich.installed)
    selector = selector_export(setup, mpich.installed, plan, table)
    files |= selector.texts
    placed = max(setup.shapes, key=lambda shape: shape.ranks)  # by the export's own coordinates
    layouts = [each for each in pin_layouts(setup, plan, rows) if each.ppn == placed.ppn]
    lines = Settings(mpich.installed, plan, folder, files).script(folder / COORDINATES, layouts)
    files[ENV_SCRIPT] = format_script(setup, mpich.installed, plan, JobSettings({})) + lines
    other_layers_differ = (trees.ch4, trees.posix) != (mpich.base.ch4, mpich.base.posix)
    cvars = cvars_beside_files(rule.candidate for rule in plan.in_files)
    needs_script = bool(plan.pins or plan.in_selector or other_layers_differ or cvars)
    errors_in = partial(_errors_in, mpich.installed.version)
    binaries = {**selector.binaries}
    binaries[GUARD_LIBRARY] = guard_if_it_builds
    return Export(files, binaries, needs_script, partial(_must_serve, plan), errors_in)


def _must_serve(plan: Plan, case: Case) -> bool:
    """Excuse the calls that the user has promised not to make, and those that MPICH gets wrong."""
    own = plan.only(case.collective)
    # No rule reaches a user's operation, and MPICH's own choice for this one corrupts memory.
    if case.collective.startswith("reduce_scatter") and not (
        case.is_commutative or case.is_contiguous
    ):
        return False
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
