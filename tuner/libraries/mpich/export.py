"""A plan as MPICH's files."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from algorithms.mpich.catalog import WAVE, Version, algorithm_of, wave_latencies
from benchmarks.preload.selector import build_selector, format_table
from topology.coordinates import format_coordinates
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from tuner.libraries.mpich.script import (
    COORDINATES,
    ENV_SCRIPT,
    LAYER_FILES,
    SELECTOR_LIBRARY,
    SELECTOR_TABLE,
    UNPINNED,
    format_script,
)
from tuner.plan import Plan
from tuner.run import Setup
from tuner.search.rules import bridged
from tuning_json import nccl
from tuning_json.mpich.builtin import Layer, Trees
from tuning_json.mpich.graft import graft, set_wave_latencies
from tuning_json.mpich.lint import lint

EXPORTED_NAMES = (
    *(prefix + name for prefix in ("", UNPINNED) for name in LAYER_FILES.values()),
    COORDINATES,
    SELECTOR_TABLE,
    SELECTOR_LIBRARY,
    nccl.FILE_NAME,
    ENV_SCRIPT,
)


def trees_of(setup: Setup, plan: Plan) -> Trees:
    """Each layer's tree, with the rules grafted in and checked."""
    mpich = setup.mpich
    assert mpich
    pinned = {pin.candidate.collective for pin in plan.pins}
    # A pin was timed under the baseline's compositions, which such rules would change.
    rules = [rule for rule in plan.rules if rule.collective not in pinned or rule.ppn == 1]
    waves = {}
    for tree in [*(p.candidate for p in plan.pins), *(r.candidate for r in plan.selector_rules)]:
        algorithm = algorithm_of(tree)
        if algorithm and algorithm.wave_in_leaf and tree.get("tree_type") == WAVE:
            waves[algorithm.collective] = wave_latencies(tree)
    version, counts = mpich.library.version, setup.node_counts
    trees = graft(mpich.base, bridged(rules, counts), version)
    for collective, latencies in waves.items():
        trees = set_wave_latencies(trees, collective, latencies)
    # Under the pin, such a leaf gives only its latencies; without it, a plain tree runs.
    variations = [
        replace(rule, candidate=rule.candidate.with_params(tree_type="knomial_1"))
        for pin in plan.pins
        for rule in pin.variations
    ]
    if variations:
        trees = graft(trees, bridged(variations, counts), version)
    for layer in Layer:
        if trees.text(layer) != mpich.builtin.text(layer):
            _check(trees.text(layer), mpich.base.text(layer), LAYER_FILES[layer], version)
    return trees


def _check(text: str, base_text: str, name: str, version: Version) -> None:
    """A --base may bring faults of its own, but an export adds none."""
    if errors := [finding for finding in lint(text, version) if finding.is_error]:
        inherited = {(f.path[-1:], f.consequence) for f in lint(base_text, version)}
        for error in errors:
            if (error.path[-1:], error.consequence) not in inherited:
                raise TunerError(f"nothing was exported, since {name} would be unsafe: {error}")


def files_of(setup: Setup, plan: Plan, folder: Path) -> dict[str, str]:
    """The text files by name, as they must be to work from this folder."""
    mpich = setup.mpich
    assert mpich
    files = _layer_files(trees_of(setup, plan), mpich.builtin)
    names = list(files)
    if plan.pins:
        unpinned = _layer_files(trees_of(setup, Plan(plan.rules)), mpich.builtin)
        files |= {UNPINNED + name: text for name, text in unpinned.items()}
    if plan.selector_rules:
        rules = bridged(plan.selector_rules, setup.node_counts)
        files[SELECTOR_TABLE] = format_table(rules, mpich.library)
    if plan.pins or plan.selector_rules:
        largest = max(setup.shapes, key=lambda shape: shape.ranks)
        files[COORDINATES] = format_coordinates(setup.placement(largest), spare=bool(plan.pins))
    files[ENV_SCRIPT] = format_script(setup, plan, folder, names, folder / COORDINATES)
    return files


def _layer_files(trees: Trees, builtin: Trees) -> dict[str, str]:
    return {
        name: trees.text(layer)
        for layer, name in LAYER_FILES.items()
        if layer is Layer.MPIR or trees.text(layer) != builtin.text(layer)
    }


def export(setup: Setup, plan: Plan, folder: Path) -> None:
    assert setup.mpich
    copies = {SELECTOR_LIBRARY: build_selector(setup.mpich.library)} if plan.selector_rules else {}
    publish(folder, files_of(setup, plan, folder.absolute()), copies)


def publish(folder: Path, texts: Mapping[str, str], copies: Mapping[str, Path]) -> None:
    """Replace the folder's export. However this ends, env.sh loads a whole export or is absent.

    All is written before anything is replaced, so a full disk leaves the old export as it was.
    """
    with scratch_folder(folder) as scratch:
        for name, text in texts.items():
            write_whole(scratch / name, text)
        for name, source in copies.items():
            shutil.copy(source, scratch / name)
        (folder / ENV_SCRIPT).unlink(missing_ok=True)
        for name in sorted(EXPORTED_NAMES, key=lambda name: name == ENV_SCRIPT):
            if name in texts or name in copies:
                (scratch / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
