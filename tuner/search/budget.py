"""Sharing a budget among a run's phases. What one leaves over goes to those after it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from tuner.search.bench import Bench
from tuner.storage.records import PHASE_DONE, PhaseDone

Phase = tuple[str, str]  # what is tuned, and the step
START_AND_END = 1.25  # of a launch, over its start alone


class Allowance(NamedTuple):
    launches: float  # that the phase cannot do without, in starts of the largest layout
    share: float  # of the time that all phases' launches leave


class Budget:
    def __init__(
        self,
        bench: Bench,
        attempt: int,
        end_s: float,
        allowances: Mapping[Phase, Allowance],
        on_phase: Callable[[str], None] = lambda label: None,
    ) -> None:
        self._bench = bench
        self._attempt = attempt
        self.end_s = end_s
        self._on_phase = on_phase
        self._ahead = dict(allowances)
        for done in bench.store.all(PHASE_DONE):
            if done.attempt == attempt:
                self._ahead.pop((done.subject, done.step), None)

    @property
    def launches_s(self) -> float:
        """What the launches of the phases ahead will take."""
        launches = sum(each.launches for each in self._ahead.values())
        return START_AND_END * self._bench.launch_s * launches

    @contextmanager
    def phase(self, subject: str, step: str) -> Iterator[float]:
        """Yields when it should end: at once, if it has no share or was done before."""
        if not (own := self._ahead.get((subject, step))):
            yield 0.0
            return
        self._on_phase(f"{subject}: {step}")
        left_s = max(0.0, self.end_s - self._bench.spent_s)
        # However many the launches, some time is kept for the calls that they are to make.
        launches_s = min(self.launches_s, 0.75 * left_s)
        launches, shares = map(sum, zip(*self._ahead.values(), strict=True))
        own_s = launches_s * own.launches / (launches or 1)
        yield self._bench.spent_s + own_s + (left_s - launches_s) * own.share / shares
        del self._ahead[subject, step]
        if self._ahead:  # the last phase is done only once its result is stored
            self._bench.store.add(PHASE_DONE, PhaseDone(self._attempt, subject, step))
