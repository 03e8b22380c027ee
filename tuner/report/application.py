"""Work out what a run gains for an application, as predicted and as measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any, ClassVar

from topology.units import format_time
from tuner.run import Run
from tuner.storage.records import APPLICATION_TRIAL, RESULT, ApplicationTrial, Row, Speedup
from tuner.validation.statistics import speedups
from tuner.workload.calls import CallCount
from tuner.workload.weights import calls_of, shape_distance, size_distance, time_of


@dataclass(frozen=True)
class Prediction:
    """Holds the gain that an application's calls predict. Shares are of all collective time."""

    reach: float
    tunable: float
    speedup: float
    is_timed: bool  # the calls came with their seconds

    @property
    def sentence(self) -> str:
        time = "recorded time" if self.is_timed else "time, as estimated from counts and sizes,"
        return (
            f"Rules reach {self.reach:.0%} of the {time} in collectives, where "
            f"{self.tunable:.0%} can be tuned. Speed-up of all that time: {self.speedup:.2f}x "
            "(predicted); tuner verify DIR -- COMMAND measures it."
        )

    @property
    def json(self) -> dict[str, float]:
        return {"reach": self.reach, "tunable": self.tunable, "weighted_speedup": self.speedup}


def prediction_for(run: Run) -> Prediction | None:
    """Predict the application's gain, or return None if the search was given no calls."""
    calls = calls_of(run.result.attempt.goal.weights)
    if not (total := sum(map(time_of, calls))):
        return None
    gains = [(time_of(call), _gain(run, call)) for call in calls]
    return Prediction(
        reach=sum(time for time, gain in gains if gain) / total,
        tunable=sum(time_of(call) for call in calls if call.is_tunable) / total,
        speedup=total / sum(time / (gain or 1) for time, gain in gains),
        is_timed=calls[0].seconds is not None,
    )


def _gain(run: Run, call: CallCount) -> float | None:
    """Return the speed-up at the nearest verified size, or None if no rule covers the call."""
    if not call.is_tunable:
        return None
    shape = call.shape or max(run.setup.shapes, key=lambda shape: shape.ranks)
    route, choice = run.result.plan.choice(call.collective, shape, call.size_bytes)
    if route == "default":
        return None

    def distance(row: Row) -> tuple[object, ...]:
        by_size = size_distance(row.size_bytes, call.size_bytes)
        return shape_distance(row.shape, shape), row.choice != choice, by_size

    rows = [r for r in run.result.rows if r.collective == call.collective and r.route != "default"]
    return min(rows, key=distance).speedup.ratio if rows else 1.0


@dataclass(frozen=True)
class _Comparison:
    default_s: float
    tuned_s: float
    speedup: Speedup


@dataclass(frozen=True)
class TrialOutcome:
    trial: ApplicationTrial
    HEADER: ClassVar = ("time", "default", "tuned", "speed-up", "95% range")

    @property
    def command(self) -> str:
        return self.trial.command

    @cached_property
    def _times(self) -> dict[str, _Comparison]:
        """The wall and collective times, compared over pairs of runs. A failed trial has none."""
        if self.trial.failure:
            return {}
        pairs = list(zip(self.trial.default, self.trial.tuned, strict=True))
        times = {"wall": _compared([(a.wall_s, b.wall_s) for a, b in pairs])}
        inside = [(a.collective_s or 0, b.collective_s or 0) for a, b in pairs]
        return times | ({"collective": _compared(inside)} if all(map(all, inside)) else {})

    @property
    def findings(self) -> list[str]:
        if self.trial.failure:
            return [f"Only under the export, the application {self.trial.failure}."]
        wall = self._times["wall"].speedup
        if wall.high < 1 and wall.ratio < 0.99:
            return [f"The application is slower under the export: {wall.ratio:.2f}x (measured)."]
        return []

    @property
    def sentence(self) -> str:
        if self.findings:
            return f"{self.findings[0]} Do not deploy it."
        wall, runs = self._times["wall"].speedup, f"{len(self.trial.tuned)} runs each way"
        if wall.low > 1:
            return f"The application ran {wall.ratio:.2f}x as fast (measured, {runs})."
        return f"The application's wall time shows no clear change (measured, {runs})."

    @property
    def table(self) -> list[list[str]]:
        return [
            [
                name,
                format_time(each.default_s * 1e6),
                format_time(each.tuned_s * 1e6),
                f"{each.speedup.ratio:.2f}x",
                f"{each.speedup.low:.2f}-{each.speedup.high:.2f}",
            ]
            for name, each in self._times.items()
        ]

    @property
    def json(self) -> dict[str, Any]:
        facts = {"source": "measured", "command": self.command, "runs": len(self.trial.tuned)}
        for name in ("wall", "collective"):
            each = self._times.get(name)
            facts |= {
                f"{name}_speedup": each and each.speedup.ratio,
                f"{name}_interval": each and [each.speedup.low, each.speedup.high],
                f"{name}_default_s": each and each.default_s,
                f"{name}_tuned_s": each and each.tuned_s,
            }
        return facts | {"findings": self.findings}


def latest_trial(run: Run) -> TrialOutcome | None:
    """Return the application's last trial, unless the export has changed since."""
    trial = run.store.last(APPLICATION_TRIAL)
    return TrialOutcome(trial) if trial and trial.export == len(run.store.all(RESULT)) else None


def _compared(pairs_s: Sequence[tuple[float, float]]) -> _Comparison:
    speedup = speedups({"": [default / tuned for default, tuned in pairs_s]})[""]
    return _Comparison(median(p[0] for p in pairs_s), median(p[1] for p in pairs_s), speedup)
