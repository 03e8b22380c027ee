"""Sharing a budget among a run's phases. What one leaves over goes to those after it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from tuner.search.bench import Bench
from tuner.storage.store import Kind

Phase = tuple[str, str]  # what is tuned, and the step


@dataclass(frozen=True)
class PhaseDone:
    attempt: int
    subject: str
    step: str


PHASE_DONE = Kind("phase_done", PhaseDone)


class Budget:
    def __init__(
        self,
        bench: Bench,
        attempt: int,
        end_s: float,
        shares: Mapping[Phase, float],
        on_phase: Callable[[str], None] = lambda label: None,
    ) -> None:
        self._bench = bench
        self._attempt = attempt
        self._end_s = end_s
        self._on_phase = on_phase
        self._ahead = dict(shares)
        for done in bench.store.all(PHASE_DONE):
            if done.attempt == attempt:
                self._ahead.pop((done.subject, done.step), None)

    def skip(self, subject: str, step: str) -> None:
        if self._ahead.pop((subject, step), None):
            self._bench.store.add(PHASE_DONE, PhaseDone(self._attempt, subject, step))

    @contextmanager
    def phase(self, subject: str, step: str) -> Iterator[float]:
        """Yields the time at which it should end: at once, if it was skipped or done before."""
        if (subject, step) not in self._ahead:
            yield 0.0
            return
        self._on_phase(f"{subject}: {step}")
        now_s = self._bench.spent_s
        share = self._ahead[subject, step] / sum(self._ahead.values())
        yield now_s + share * (self._end_s - now_s)
        self.skip(subject, step)
