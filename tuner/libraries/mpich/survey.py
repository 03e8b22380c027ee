"""Getting to know a site's MPICH: whether it obeys a file, and which trees a search must beat."""

from collections.abc import Mapping
from pathlib import Path

from algorithms.mpich.terms import Version
from benchmarks.mpich import LAYERS, InstalledMpich
from topology.errors import TunerError
from topology.files import errors_at
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.messages import log, silenced
from tuner.request import Request
from tuning_json.findings import ABORTS_AT_START
from tuning_json.mpich.builtin import Trees, layer_of
from tuning_json.mpich.lint import lint
from tuning_json.users_file import UsersFile


def ignores_tuning_files(request: Request, library: InstalledMpich) -> bool:
    """Try a file on two ranks, and tell whether they ran other algorithms than it named.

    A vendor's collectives may come before the file. MPICH's own wheel is known to obey it.
    """
    if library.is_wheel:
        return False
    out = request.out.absolute()
    folder = next(path for path in (out, *out.parents) if path.is_dir())
    try:
        with silenced():
            site = open_site(request.machine, request.shapes, request.topology, library=library)
        if not site.source.launches:
            return False
        local = {} if site.source.is_real else library.pretended_nodes(Shape(1, 2))
        environment = {**site.environment, **local}
        return not library.honours_tuning_file(site.launcher, site.hosts, environment, folder)
    except (TunerError, OSError):  # the survey meets it again, and says it
        return False


def base_trees(
    builtin: Trees, inherited: Mapping[str, Path], base: Path | None, version: Version, out: Path
) -> Trees:
    """Return the trees that the site's jobs run: the `inherited` files, and then --base.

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
    """Return a file's text if MPICH can run it. Its other faults are the site's to mend."""
    with errors_at(named_by):
        text = UsersFile.read(path).mpich_text()
    errors = [finding for finding in lint(text, version) if finding.is_error]
    for error in errors:
        if error.consequence == ABORTS_AT_START or not error.path:
            raise TunerError(f"{named_by} {path}, {error}")
    if errors:
        log.warning(
            f"{named_by} {path} has faults that the export will keep; see tuner check {path}"
        )
    return text
