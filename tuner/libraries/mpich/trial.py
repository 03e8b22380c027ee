"""Trying a tuning file on a build of MPICH, since a vendor's collectives may come before it."""

from benchmarks.mpich import InstalledMpich
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.messages import silenced
from tuner.request import Request


def ignores_tuning_files(request: Request, library: InstalledMpich) -> bool:
    """Whether two ranks ran other algorithms than a file named. MPICH's own wheel does not."""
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
