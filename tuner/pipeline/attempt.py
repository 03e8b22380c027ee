"""Starting or resuming a command's work in a store, within its budget and the job's time limit."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from benchmarks.evaluators.interface import Point
from benchmarks.launch.scheduled_job import ScheduledJob
from topology.errors import TunerError
from tuner.messages import log
from tuner.pipeline.progress import Progress
from tuner.search.bench import Bench
from tuner.search.budget import START_AND_END, Allowance, Budget, Phase
from tuner.storage.records import ATTEMPT, MEASUREMENT, RESULT, Attempt, Goal

_WRAP_UP_S = 2.5  # for the export and the report
_LIMIT_MARGIN_S, _LIMIT_MARGIN_SHARE = 15.0, 0.1
# We promise to end within this many times the budget, plus these seconds.
_OVERRUN, _OVERRUN_S = 1.15, 5.0
_GRACE_SHARE, _GRACE_S = 0.1, 4.0  # the rest of the promise is for the last calls
_USEFUL_PER_LAUNCH = 2.0  # times its start, with the calls that it makes


def begin(
    bench: Bench,
    goal: Goal,
    allowances: Mapping[Phase, Allowance],
    first: Sequence[Point],
    used_s: float,
    allocation: ScheduledJob | None,
    progress: Progress,
) -> tuple[Attempt, Budget, bool]:
    """Start or resume the goal's attempt, and say whether the job will end before its budget.

    `used_s` of the budget went on getting ready. Timing `first` shows what a launch costs.
    """
    if (job_left_s := _job_left_s(allocation)) <= 0:
        raise TunerError("the job is about to end", "run the same command in a longer one")
    job_end_s = bench.spent_s + job_left_s
    attempt, result = bench.store.last(ATTEMPT), bench.store.last(RESULT)
    if attempt and attempt.goal == goal and not (result and result.attempt == attempt):
        log.info(f"Resuming after {bench.spent_s - attempt.began_s:.0f} s of measuring.")
    else:
        began_s = bench.spent_s - used_s
        launch_s = _launch_s(bench, first)
        if result and result.attempt.goal == goal:  # it was cut short
            began_s = result.attempt.began_s
        else:
            launches_s = launch_s * sum(each.launches for each in allowances.values())
            _check_fits(goal.budget_s, bench.spent_s - began_s, launches_s)
        attempt = Attempt(attempt.number + 1 if attempt else 1, goal, began_s, launch_s)
        bench.store.add(ATTEMPT, attempt)
    bench.launch_s = attempt.launch_s
    end_s = attempt.began_s + goal.budget_s - _WRAP_UP_S
    budget = Budget(bench, attempt.number, end_s, allowances, progress.on_phase)
    budget.end_s = max(end_s, bench.spent_s + budget.launches_s)
    if cut_short := job_end_s < budget.end_s:
        budget.end_s = job_end_s
        log.warning(
            f"the job's time limit leaves {job_end_s - bench.spent_s:.0f} s, so the search will "
            "stop early and export what it has verified"
        )
    progress.expect(budget.end_s - bench.spent_s + _WRAP_UP_S)
    return attempt, budget, cut_short


def grace_s(attempt: Attempt, allocation: ScheduledJob | None, now_s: float, end_s: float) -> float:
    """The part of the promised overrun that verification may use, rather than give up rules."""
    last_s = attempt.began_s + (1 + _GRACE_SHARE) * attempt.goal.budget_s + _GRACE_S - _WRAP_UP_S
    last_s -= START_AND_END * attempt.launch_s  # by which its last round may run over
    return max(0.0, min(last_s, now_s + _job_left_s(allocation)) - end_s)


@contextmanager
def naming_the_time_limit(allocation: ScheduledJob | None) -> Iterator[None]:
    """Launches fail in many ways once the scheduler has ended the job."""
    try:
        yield
    except (TunerError, SystemExit) as error:
        if not (allocation and allocation.ends_at and time.time() >= allocation.ends_at - 1):
            raise
        raise TunerError(
            "the job reached its time limit", "run the same command in a new job to go on"
        ) from error


def _job_left_s(allocation: ScheduledJob | None) -> float:
    if not (allocation and allocation.ends_at):
        return math.inf
    return (allocation.ends_at - time.time()) * (1 - _LIMIT_MARGIN_SHARE) - _LIMIT_MARGIN_S


def _launch_s(bench: Bench, first: Sequence[Point]) -> float:
    if not bench.evaluator.source.launches:
        return 0.0
    began_s, known = bench.spent_s, len(bench.store.all(MEASUREMENT))
    bench.measure({point: len(bench.samples().get(point, ())) + 1 for point in first})
    return bench.store.all(MEASUREMENT)[known].at_s - began_s


def _check_fits(budget_s: float, used_s: float, launches_s: float) -> None:
    least_s = used_s + START_AND_END * launches_s + _WRAP_UP_S
    if launches_s and least_s > _OVERRUN * budget_s + _OVERRUN_S:
        useful_s = 5 * math.ceil((used_s + _USEFUL_PER_LAUNCH * launches_s + _WRAP_UP_S) / 5)
        raise TunerError(
            f"--budget {budget_s:g}s is too short: the fewest launches that can verify a result "
            f"take {least_s:.0f} s here",
            f"give --budget {useful_s}s or more",
        )
