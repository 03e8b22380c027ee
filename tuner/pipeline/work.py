"""What one command adds to a folder, and what it takes over from the commands before it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from algorithms.collectives import COLLECTIVES
from topology.errors import TunerError
from tuner.clock import Clock
from tuner.messages import log
from tuner.pipeline.rig import Rig
from tuner.plan import Note, Plan
from tuner.request import Request
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.storage.records import ATTEMPT, SETUP, Attempt, Goal, Result, Setup
from tuner.storage.store import FILE_NAME, Store


@dataclass
class Work:
    """What the steps of a search share."""

    rig: Rig
    request: Request
    bench: Bench
    attempt: Attempt
    earlier: Result | None  # the folder's result before this command
    resumed_s: float  # what an interrupted command with the same goal had spent
    notes: list[Note] = field(default_factory=list)
    failed: dict[str, Exception] = field(default_factory=dict)  # by collective

    @property
    def setup(self) -> Setup:
        return self.rig.library.setup

    @property
    def collectives(self) -> list[str]:
        """Those asked for and, after them, the earlier ones that hand over to one of those."""
        asked = self.request.collectives
        followers = (name for name in self._earlier if COLLECTIVES[name].hands_over_to in asked)
        wanted = (name for name in dict.fromkeys([*asked, *followers]) if name not in self.failed)
        return sorted(wanted, key=lambda name: bool(COLLECTIVES[name].hands_over_to))

    @property
    def kept(self) -> list[str]:
        """The collectives that keep what earlier commands found."""
        return [name for name in self._earlier if name not in self.collectives]

    @property
    def kept_plan(self) -> Plan:
        return self.earlier.plan.only(*self.kept) if self.earlier else Plan()

    @property
    def _earlier(self) -> list[str]:
        return list(dict.fromkeys(r.collective for r in self.earlier.rows)) if self.earlier else []

    def end_with_the_job(self) -> None:
        """Shorten the budget if the allocation ends first."""
        if (allocation := self.rig.site.allocation) and allocation.ends_at:
            self.bench.clock.end_with_job(allocation.ends_at - time.time())

    @contextmanager
    def sparing_the_others(self, collective: str) -> Iterator[None]:
        """Give up a collective that meets an error, unless it is the last one left."""
        try:
            yield
        except Exception as error:
            self.failed[collective] = error
            if not self.collectives:
                raise
            cause = error if isinstance(error, TunerError) else f"internal error: {error!r}"
            log.warning(f"going on without {collective} ({cause})")
            self.notes.append((collective, f"the search failed: {cause}."))


def goal_of(request: Request) -> Goal:
    """Return what tells this command from others, so that repeating it resumes."""
    setups = _setups(request)
    growths = (
        len({each.scope for each in (*setups, _grown(setups[-1], request))}) - 1 if setups else 0
    )
    chosen = (each for each in (request.sampler, request.pruner) if each)
    sampler = " ".join(each if isinstance(each, str) else type(each).__name__ for each in chosen)
    return Goal(
        request.collectives,
        request.policy,
        request.budget_s,
        request.seed,
        request.weights,
        sampler,
        growths,
        request.recorded,
        request.command,
    )


def grown(request: Request) -> Request:
    """Return the request with the layouts and sizes that its folder has already."""
    if not (setups := _setups(request)):
        return request
    setup = _grown(setups[-1], request)
    return replace(
        request, shapes=setup.shapes, sizes=setup.sizes, most_buffer_bytes=setup.most_buffer_bytes
    )


def is_finished(run: Run, goal: Goal) -> bool:
    result = run.result
    is_proven = result.verified or not run.setup.source.launches
    return result.attempt.goal == goal and is_proven and not (result.cut_short or result.failed)


@contextmanager
def working(
    rig: Rig, request: Request, goal: Goal, store: Store, earlier: Run | None, clock: Clock
) -> Iterator[Work]:
    """Start the goal's attempt, or go on with one that was interrupted."""
    result, attempt = earlier.searched.result if earlier else None, store.last(ATTEMPT)
    ends_at = rig.site.allocation and rig.site.allocation.ends_at
    try:
        with rig.baseline() as evaluator:
            bench = Bench(evaluator, store, clock)
            ended = result if result and result.attempt == attempt else None
            goes_on = attempt and attempt.goal == goal and (not ended or ended.cut_short)
            resumed_s = bench.at_s - attempt.began_s if attempt and goes_on else 0.0
            if not attempt or ended or not goes_on:
                began_s = bench.at_s - (resumed_s or clock.spent_s)
                attempt = Attempt(attempt.number + 1 if attempt else 1, goal, began_s)
            yield Work(rig, request, bench, attempt, result, resumed_s)
    except (TunerError, SystemExit) as error:
        # Launches fail in many ways once the scheduler has ended the job.
        if not (ends_at and time.time() >= ends_at - 1):
            raise
        next_step = "run the same command in a new job to go on"
        raise TunerError("the job reached its time limit", next_step) from error


def _setups(request: Request) -> list[Setup]:
    return Store.read(request.out).all(SETUP) if (request.out / FILE_NAME).exists() else []


def _grown(setup: Setup, request: Request) -> Setup:
    shapes = tuple(sorted({*setup.shapes, *request.shapes}, key=lambda s: (s.ppn, s.nodes)))
    setup = replace(setup, shapes=shapes, sizes=tuple(sorted({*setup.sizes, *request.sizes})))
    asked = replace(setup, most_buffer_bytes=request.most_buffer_bytes)
    is_same = all(asked.sizes_of(name) == setup.sizes_of(name) for name in request.collectives)
    return setup if is_same else asked
