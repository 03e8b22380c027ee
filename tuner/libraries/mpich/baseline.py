"""The trees that a search must beat: those that the site's own jobs run."""

from collections.abc import Mapping
from pathlib import Path

from algorithms.mpich.terms import Version
from benchmarks.mpich import LAYERS
from topology.errors import TunerError
from tuner.messages import log
from tuning_json.findings import ABORTS_AT_START
from tuning_json.mpich.builtin import Trees, layer_of
from tuning_json.mpich.lint import lint
from tuning_json.users_file import UsersFile


def base_trees(
    builtin: Trees, inherited: Mapping[str, Path], base: Path | None, version: Version, out: Path
) -> Trees:
    """The `inherited` files, by variable, replace their layers, and then --base replaces its own.

    The export in `out` is what the search is to replace, so it is no baseline.
    """
    given = [_runnable("--base", base, version)] if base else []
    trees = builtin
    for name, path in inherited.items():
        layer = LAYERS[name]
        if layer in map(layer_of, given):
            continue
        if path.resolve().is_relative_to(out.resolve()):
            log.warning(f"measuring without the inherited {name}, which is this run's own export")
            continue
        text = _runnable(name, path, version)
        if layer_of(text) is not layer:
            raise TunerError(f"{name} names {path}, of another layer", "correct or unset it")
        log.info(f"The baseline includes {path}, from {name}.")
        trees = trees.with_file(text)
    return trees.with_file(given[0]) if given else trees


def _runnable(named_by: str, path: Path, version: Version) -> str:
    """A file that MPICH can run is taken with its faults, which are the site's to mend."""
    try:
        text = UsersFile.read(path).mpich_text()
    except TunerError as unreadable:
        raise TunerError(f"{named_by}: {unreadable}") from unreadable
    errors = [finding for finding in lint(text, version) if finding.is_error]
    for error in errors:
        if error.consequence == ABORTS_AT_START or not error.path:
            raise TunerError(f"{named_by} {path}, {error}")
    if errors:
        log.warning(
            f"{named_by} {path} has faults that the export will keep; see tuner check {path}"
        )
    return text
