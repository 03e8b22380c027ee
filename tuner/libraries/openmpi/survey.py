"""Getting to know a site's Open MPI before a search."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from benchmarks.launch.profile import profile_environment
from benchmarks.libraries import as_kind
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.openmpi.parameters import Parameters
from topology.errors import TunerError
from tuner.cluster.site import Site
from tuner.libraries.openmpi.baseline import as_configured, base_of, obstacles
from tuner.messages import log
from tuner.mpi.survey import digest, site_to_search_on, surveyed
from tuner.request import Request
from tuner.storage.records import OPENMPI_SETUP, OpenMpiSetup, Setup
from tuner.storage.store import Store


def survey(
    request: Request, open_store: Callable[[], Store]
) -> tuple[Site, Setup, OpenMpiSetup, bool]:
    """Also tell whether something outranks the rules, which only --selector gets round."""
    site, open_store = site_to_search_on(request), cache(open_store)
    installed = as_kind(InstalledOpenMpi, site.library)
    inherited = profile_environment(site.profile, os.environ)
    for name in installed.forcing_in(inherited):
        del inherited[name]
    parameters = Parameters.of(installed.path, inherited)
    base = base_of(parameters, inherited, request, open_store)
    installed = as_configured(installed, parameters, base)
    if obstacle := next(obstacles(installed, parameters, request.collectives), None):
        if not request.policy.selector:
            raise TunerError(obstacle, "or search with --selector, which needs no rules")
        log.warning(f"only the selector's algorithms are searched: {obstacle}")
    baseline = digest((base.files, base.variables)) if base.files or base.variables else "built-in"
    record = partial(OpenMpiSetup, installed, base=base)
    site = replace(site, library=installed)
    return *surveyed(request, site, open_store(), OPENMPI_SETUP, record, baseline), bool(obstacle)
