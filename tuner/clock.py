"""The one clock of a command. It alone knows the budget and the job's time limit."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum

from benchmarks.launch import deadline
from topology.errors import TunerError
from topology.placement import Shape


class Step(StrEnum):
    """The steps that measure, in their order."""

    SEARCH = "search"
    CONFIRM = "confirm"
    CONFORM = "check results"
    VERIFY = "verify"


# How the steps share the time that their launches leave. What one saves goes to the later ones.
_SHARES = {Step.SEARCH: 0.5, Step.CONFIRM: 0.1, Step.CONFORM: 0.22, Step.VERIFY: 0.18}
# An audit's, alone and where it goes on to an export.
AUDIT_SHARES = {Step.SEARCH: 0.63, Step.CONFIRM: 0.37, Step.CONFORM: 0.0, Step.VERIFY: 0.0}
EXPORTING_SHARES = {Step.SEARCH: 0.24, Step.CONFIRM: 0.14, Step.CONFORM: 0.32, Step.VERIFY: 0.3}
_MOST_FOR_LAUNCHES = 0.75  # of the time left; the rest is kept for the calls that they make
_OVERRUN = 0.15  # a command ends within this share beyond its budget, plus one launch
_PLANNED_OVERRUN = 0.7  # of that, a proof may plan for; the rest is kept for slow launches
_WRAP_UP_S = 2.0  # for the export and the report
_JOB_MARGIN_S = 15.0  # before the scheduler ends the job
_FIRST_LAUNCH_S = 10.0  # allowed for the first launches, however short the budget
_START_AND_END = 1.1  # a whole launch, over its start alone
_FIXED_PART = 0.3  # of a launch's time, which fewer ranks do not shorten
_PREDICTING_SHARE, _LEAST_PREDICTING_S = 0.15, 1.0  # of a step, for the cost model
# Sizes above the usual ones may take this share of the calls' time. Searching and proving one takes
# about as long as so many of the default's calls.
_LARGE_SHARE, _CALLS_AT_A_SIZE = 1 / 3, 20
# The default budget: for one collective on one layout, and for each further one of either.
_FIRST_BUDGET_S, _FURTHER_BUDGET_S = 40.0, 26.0
AUDIT_BUDGET_S, EXPORTING_BUDGET_S = 60.0, 180.0
# An extension's default budget, which is at least so many starts, and its most of the job's time.
EXTENDING_BUDGET_S, _STARTS_TO_EXTEND, _SHARE_OF_THE_JOB = 20.0, 5, 0.25
_EXTENDING_SHARES = {Step.SEARCH: 0.0, Step.CONFIRM: 0.62, Step.CONFORM: 0.3, Step.VERIFY: 0.08}
_MOST_INTERPOLATING_S = 5.0
_SHORTLISTING_SHARE, _LONGEST_RACED_SHARE = 0.09, 0.04  # of its budget; the latter is for one call


def usual_budget_s(searches: float) -> float:
    """Return the budget for this many searches, each of one collective on one layout."""
    return _FIRST_BUDGET_S + _FURTHER_BUDGET_S * (searches - 1)


def predicting_s(step_s: float) -> float:
    """Return how long the cost model may think in a step of this length."""
    return max(_LEAST_PREDICTING_S, _PREDICTING_SHARE * step_s)


class Clock:
    """Times are seconds of the budget. A test passes its own `now` to simulate them."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.now = now
        self.budget_s = math.inf
        self.is_cut_short = False  # by the job's time limit
        self.shares: Mapping[Step, float] = _SHARES
        self.label = "surveying"
        self.on_step: Callable[[], None] = lambda: None
        self.start_s = 0.0  # what starting the largest layout takes, once that is known
        self._most_ranks = 1
        self._most_budget_s = math.inf  # to which an extension may lengthen it
        self._began = now()
        self._ends_s: dict[Step, float] = {}
        self._step_end_s = math.inf  # of the part that is running
        self._launches: Mapping[Step, Iterable[Shape]] = {}

    @property
    def spent_s(self) -> float:
        return self.now() - self._began

    @property
    def last_s(self) -> float:
        """The latest time at which measuring may end. Only a proof may use this overrun."""
        return (1 + _OVERRUN) * self.budget_s + self.start_s - _WRAP_UP_S

    @property
    def overrun_s(self) -> float:
        """How far beyond the budget a proof may plan to go, rather than give up rules."""
        return _PLANNED_OVERRUN * (_OVERRUN * self.budget_s + self.start_s)

    @contextmanager
    def running(self, budget_s: float) -> Iterator[None]:
        """Set the budget, and cut off any launch that hangs beyond its step's overrun."""

        def left_s() -> float:
            cut_s = self._step_end_s + _OVERRUN * budget_s + self.start_s
            least_s = 0 if self.start_s else _FIRST_LAUNCH_S
            return max(least_s, min(cut_s, self.last_s)) - self.spent_s

        self.budget_s = budget_s
        with deadline.set_by(left_s):
            yield

    def reserve(self, start_s: float, launches: Mapping[Step, Iterable[Shape]]) -> None:
        """Set aside the launches that each step needs. The largest takes `start_s` to start."""
        self.start_s, self._launches = start_s, launches
        self._most_ranks = max(
            (shape.ranks for each in launches.values() for shape in each), default=1
        )

    def launches_s(self, shapes: Iterable[Shape]) -> float:
        """Return the time that one launch of each of these layouts takes, without any calls."""
        return _START_AND_END * self.start_s * sum(map(self.weight_of, shapes))

    def weight_of(self, shape: Shape) -> float:
        """Return what a launch or a call costs on this layout, as a share of the largest's."""
        return _FIXED_PART + (1 - _FIXED_PART) * min(1.0, shape.ranks / self._most_ranks)

    def has_room_for(self, launches: Iterable[Shape]) -> bool:
        """Tell whether these launches fit in what is left of the budget."""
        return self.launches_s(launches) <= max(0.0, self.budget_s - self.spent_s)

    def large_call_s(self, layouts: Iterable[Shape]) -> float:
        """Return how long one call of the default at each large size may take, all together."""
        launches_s = sum(map(self.launches_s, self._launches.values()))
        calls_s = self.budget_s - _WRAP_UP_S - self.spent_s - launches_s
        return _LARGE_SHARE * calls_s / _CALLS_AT_A_SIZE / sum(map(self.weight_of, layouts))

    def check_fits(self, fewest: Iterable[Shape]) -> None:
        """Refuse a budget that has no room for these launches, and name one that has."""
        least_s = self.spent_s + (launches_s := self.launches_s(fewest))
        if launches_s and least_s > self.last_s:
            useful_s = 5 * math.ceil((self.spent_s + 2 * launches_s + _WRAP_UP_S) / 5)
            raise TunerError(
                f"--budget {self.budget_s:g}s is too short: the fewest launches that can verify a "
                f"result take {least_s + _WRAP_UP_S:.0f} s here",
                f"give --budget {useful_s}s or more",
            )

    def resume(self, spent_s: float) -> None:
        """Count what an interrupted command had spent, but leave the time to prove a result."""
        proof_s = sum(self.launches_s(self._launches[s]) for s in (Step.CONFORM, Step.VERIFY))
        most_s = self.budget_s - _WRAP_UP_S - proof_s / _MOST_FOR_LAUNCHES
        self._began = self.now() - max(self.spent_s, min(spent_s, most_s))

    def end_with_job(self, job_left_s: float) -> None:
        """Shorten the budget so that even its overrun ends before the job does."""
        if job_left_s <= _JOB_MARGIN_S:
            raise TunerError("the job is about to end", "run the same command in a longer one")
        budget_s = (self.spent_s + job_left_s - _JOB_MARGIN_S - self.start_s) / (1 + _OVERRUN)
        self.is_cut_short |= budget_s < self.budget_s
        self.budget_s = min(self.budget_s, budget_s)

    @property
    def planned_end_s(self) -> float:
        """The latest time at which a proof may plan to end."""
        return self.budget_s - _WRAP_UP_S + self.overrun_s

    @property
    def shortlisting_s(self) -> float:
        """How long the cost model may think in an extension."""
        return _SHORTLISTING_SHARE * self.budget_s

    @property
    def interpolating_s(self) -> float:
        """How long it may think about the layouts between extensions, while other jobs wait."""
        return min(max(self.shortlisting_s, self.budget_s - self.spent_s), _MOST_INTERPOLATING_S)

    @property
    def longest_raced_call_s(self) -> float:
        return _LONGEST_RACED_SHARE * self.budget_s

    def spare_the_job(self, job_left_s: float) -> None:
        """Leave most of the job's time to its own work."""
        self.end_with_job(job_left_s)
        self._most_budget_s = self.spent_s + _SHARE_OF_THE_JOB * job_left_s
        self.budget_s = min(self.budget_s, self._most_budget_s)

    def reserve_for_extending(
        self, start_s: float, launches: Sequence[Shape], may_lengthen: bool
    ) -> None:
        """Set aside the launches of an extension's proof, or refuse if they cannot fit."""
        if may_lengthen and not self.is_cut_short:
            self.budget_s = min(
                max(self.budget_s, _STARTS_TO_EXTEND * start_s), self._most_budget_s
            )
        self.shares = _EXTENDING_SHARES
        self.reserve(start_s, {Step.CONFORM: launches})
        self.check_fits(launches)

    def begin(self, step: Step, subject: str, part: float = 1.0) -> float:
        """Start a step, or this part of what is left of it, and return when that must end."""
        if step not in self._ends_s:
            self._ends_s[step] = self.spent_s + self._length_s(step)
        self._step_end_s = self.spent_s + part * max(0.0, self._ends_s[step] - self.spent_s)
        self.label = f"{subject}: {step}"
        self.on_step()
        return self._step_end_s

    def _length_s(self, step: Step) -> float:
        """Share what is left among this step and the later ones, their launches first."""
        ahead = list(Step)[list(Step).index(step) :]
        left_s = max(0.0, self.budget_s - _WRAP_UP_S - self.spent_s)
        left_s += self.overrun_s if step is Step.CONFORM else 0
        needed_s = [self.launches_s(self._launches.get(each, ())) for each in ahead]
        launches_s = min(sum(needed_s), _MOST_FOR_LAUNCHES * left_s)
        own_s = launches_s * needed_s[0] / (sum(needed_s) or 1)
        share = self.shares[step] / sum(self.shares[each] for each in ahead)
        return own_s + (left_s - launches_s) * share
