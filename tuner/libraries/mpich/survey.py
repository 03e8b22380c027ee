"""Getting to know a site's MPICH before a search."""

from collections.abc import Callable
from functools import partial

from benchmarks.libraries import as_kind
from benchmarks.mpich.installation import InstalledMpich
from tuner.cluster.site import Site
from tuner.libraries.mpich.baseline import base_trees
from tuner.mpi.survey import digest, site_to_search_on, surveyed
from tuner.request import Request
from tuner.storage.records import MPICH_SETUP, MpichSetup, Setup
from tuner.storage.store import Store
from tuning_json.mpich.builtin import read_builtin


def survey(request: Request, open_store: Callable[[], Store]) -> tuple[Site, Setup, MpichSetup]:
    site = site_to_search_on(request)
    mpich, store = as_kind(InstalledMpich, site.library), open_store()
    builtin = read_builtin(mpich.path)
    base = base_trees(builtin, site.tuning_files, request.base, mpich.version, request.out)
    baseline = "built-in" if base == builtin else digest(base)
    record = partial(MpichSetup, mpich, builtin, base)
    return surveyed(request, site, store, MPICH_SETUP, record, baseline)
