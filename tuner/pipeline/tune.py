"""The one flow from a request to a verified export, for every library."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from tuner.clock import Clock
from tuner.library import Library
from tuner.messages import log
from tuner.pipeline import heavy_calls
from tuner.pipeline.choose import confirm, rules_from
from tuner.pipeline.deliver import claim_folder, deliver, keep_earlier_export
from tuner.pipeline.large_sizes import add_large_sizes
from tuner.pipeline.prove import conforming, verify
from tuner.pipeline.rig import Rig
from tuner.pipeline.search import openers_of, search, time_a_launch
from tuner.pipeline.work import Work, goal_of, grown, is_finished, working
from tuner.request import Request
from tuner.run import Run
from tuner.storage.records import RESULT, Result
from tuner.storage.store import Store
from tuner.validation.race import one_launch


def tune(work: Work) -> Result:
    """Find the fastest candidates, and return the rules that fresh launches bear out."""
    openers = openers_of(work)
    with one_launch(work.bench.evaluator, openers):
        time_a_launch(work, openers)
        add_large_sizes(work)
        heavy_calls.weigh_calls(work)
        leaders = search(work)
    confirmed = confirm(work, leaders)
    plan = rules_from(work, leaders, confirmed)
    result = verify(work, conforming(work, plan), heavy_calls.kept_for_runners_up_s(work))
    result = heavy_calls.with_runners_up(work, leaders, confirmed, plan, result)
    return heavy_calls.without_a_needless_selector(work, result)


def tune_into_folder(kind: type[Library], request: Request, clock: Clock) -> Run:
    """Survey the site, tune unless the folder holds this very search, and write its files."""
    goal = goal_of(request)
    with opened(kind, request) as (rig, store, earlier):
        if earlier and is_finished(earlier, goal):
            log.info(f"{request.out} holds this search, finished; nothing is measured again.")
        else:
            with working(rig, request, goal, store, earlier, clock) as work:
                result = tune(work)
            replace_result(earlier, result, store)
        return deliver(request.out, store, kind)


@contextmanager
def opened(kind: type[Library], request: Request) -> Iterator[tuple[Rig, Store, Run | None]]:
    """Survey the site and claim the folder. Yield its store too, and any run that it holds."""
    folder = request.out
    with ExitStack() as stack:
        open_store = cache(lambda: stack.enter_context(claim_folder(folder, kind)))
        library, site = kind.survey(grown(request), open_store)
        store = open_store()
        earlier = Run.read(folder, store, [kind]) if store.last(RESULT) else None
        yield Rig(library, site, folder), store, earlier


def replace_result(earlier: Run | None, result: Result, store: Store) -> None:
    """Store a new result, and keep the earlier one's export ready to roll back to."""
    if earlier:
        keep_earlier_export(earlier)
    store.add(RESULT, result)
