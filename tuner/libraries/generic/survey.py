"""Getting to know a site whose MPI only the selector can tune."""

from collections.abc import Callable
from functools import partial

from algorithms.hierarchical.entries import MODES_OF
from benchmarks.installation import InstalledMpi
from topology.errors import TunerError
from tuner.cluster.site import Site
from tuner.mpi.survey import site_to_search_on, surveyed
from tuner.request import Request
from tuner.storage.records import GENERIC_SETUP, GenericSetup, Setup
from tuner.storage.store import Store


def survey(request: Request, open_store: Callable[[], Store]) -> tuple[Site, Setup, GenericSetup]:
    assert request.installed
    _check(request, request.installed)
    site = site_to_search_on(request)
    return surveyed(request, site, open_store(), GENERIC_SETUP, partial(GenericSetup, site.library))


def _check(request: Request, library: InstalledMpi) -> None:
    cause = f"{library} at {library.path} obeys no tuning file that the tuner writes"
    if not request.policy.selector:
        raise TunerError(
            cause, "add --selector, which races our own algorithms against its default"
        )
    if request.base:
        raise TunerError(cause, "leave out --base")
    if others := [name for name in request.collectives if name not in MODES_OF]:
        raise TunerError(
            f"{cause}, and the selector has no {' or '.join(others)} of its own",
            f"give --coll only {', '.join(MODES_OF)}",
        )
    if request.machine.source and not request.machine.source.launches:
        raise TunerError(
            f"the model does not know the algorithms of {library}",
            "measure real nodes, with --hosts or in an allocation",
        )
