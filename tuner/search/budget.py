"""Sharing a budget among a run's phases. What one leaves over goes to those after it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tuner.search.bench import Bench
from tuner.storage.records import PHASE_DONE, PhaseDone

Phase = tuple[str, str]  # what is tuned, and the step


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

    @contextmanager
    def phase(self, subject: str, step: str) -> Iterator[float]:
        """Yields when it should end: at once, if it has no share or was done before."""
        if (subject, step) not in self._ahead:
            yield 0.0
            return
        self._on_phase(f"{subject}: {step}")
        now_s = self._bench.spent_s
        share = self._ahead[subject, step] / sum(self._ahead.values())
        yield now_s + share * (self._end_s - now_s)
        del self._ahead[subject, step]
        self._bench.store.add(PHASE_DONE, PhaseDone(self._attempt, subject, step))
