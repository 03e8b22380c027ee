"""Predict what a run gains for an application, call by call."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from topology.placement import Shape
from topology.units import counted, format_time
from tuner.plan import Plan
from tuner.request import RecordedJob
from tuner.storage.records import Result, Row, Setup
from tuner.workload.calls import CallCount
from tuner.workload.shares import Shares, shares_of
from tuner.workload.weights import calls_of, own_time_of, shape_distance, size_distance, time_of


@dataclass(frozen=True)
class CallOutcome:
    call: CallCount
    shape: Shape  # for a call of no known layout, the largest that was searched
    route: Delivery
    choice: Candidate
    speedup: float | None  # of its own time; None if no rule reaches it
    least_time: float = 0.0  # that its own time can fall to

    @property
    def tuned_time(self) -> float:
        own = own_time_of(self.call)
        return self.call.waiting_s + max(own / (self.speedup or 1), min(own, self.least_time))


@dataclass(frozen=True)
class Prediction:
    """Weighs each rule's verified gain by the time that the application spent under it."""

    setup: Setup
    result: Result
    plan: Plan

    @cached_property
    def outcomes(self) -> list[CallOutcome]:
        """Each kind of call, the heaviest first."""
        calls = sorted(calls_of(self.result.attempt.goal.weights), key=time_of, reverse=True)
        return list(map(self._outcome, calls))

    @property
    def job(self) -> RecordedJob:
        return self.result.attempt.goal.recorded

    @cached_property
    def shares(self) -> Shares | None:
        return shares_of([each.call for each in self.outcomes], self.job)

    @cached_property
    def default_time(self) -> float:
        """The time in all collectives. It is in seconds if the calls came with those."""
        return sum(time_of(each.call) for each in self.outcomes)

    @cached_property
    def whole_time(self) -> float:
        """The wall time where that is known, and else the time in collectives."""
        return max(self.shares.wall_s if self.shares else 0, self.default_time)

    @cached_property
    def saved_time(self) -> float:
        return self.default_time - sum(each.tuned_time for each in self.outcomes)

    @property
    def speedup(self) -> float:
        return self.default_time / (self.default_time - self.saved_time)

    @property
    def wall_speedup(self) -> float:
        return self.whole_time / (self.whole_time - self.saved_time)

    @property
    def reach(self) -> float:
        return sum(time_of(each.call) for each in self.outcomes if each.speedup) / self.default_time

    @property
    def tunable(self) -> float:
        calls = (each.call for each in self.outcomes)
        return sum(time_of(call) for call in calls if call.is_tunable) / self.default_time

    @property
    def selector_saving(self) -> float | None:
        """The share of its time that the application saves by the selector, beyond the rest."""
        if not self.plan.in_selector:
            return None
        lean = Prediction(self.setup, self.result, without_selector(self.plan))
        return (self.saved_time - lean.saved_time) / (self.whole_time - lean.saved_time)

    @property
    def time_name(self) -> str:
        return "wall time" if self.shares else "time in collectives"

    @property
    def sentences(self) -> list[str]:
        is_timed = self.outcomes[0].call.seconds is not None
        time = "recorded time" if is_timed else "time, as estimated from counts and sizes,"
        texts = [
            f"Rules reach {self.reach:.0%} of the {time} in collectives, where "
            f"{self.tunable:.0%} can be tuned. Speed-up of all that time: {self.speedup:.2f}x "
            "(predicted)."
        ]
        if self.shares:
            before, after = (self.whole_time, self.whole_time - self.saved_time)
            texts.append(
                f"The recorded run of {format_time(before * 1e6)} should take "
                f"{format_time(after * 1e6)}: {self.wall_speedup:.2f}x as fast (predicted), of at "
                f"most {self.shares.most_speedup:.2f}x."
            )
        if self.job.carried_to:
            texts.append(
                f"This is an assumption: the calls were recorded on {self.job.ranks} ranks on "
                f"{counted(self.job.nodes or 0, 'node')}, and carried to {self.job.carried_to} "
                "with their sizes and shares kept. Record a job of that size to be sure."
            )
        if (saving := self.selector_saving) is not None:
            texts.append(
                f"The selector saves {saving:.1%} of the {self.time_name} over files alone "
                "(predicted)."
            )
        return texts + [
            f"The selector is {t}" for about, t in self.result.notes if about == "selector"
        ]

    @property
    def json(self) -> dict[str, Any]:
        to = self.job.carried_to
        return {
            "reach": self.reach,
            "tunable": self.tunable,
            "weighted_speedup": self.speedup,
            "recorded": self.shares and self.shares.json,
            "predicted_wall_seconds": self.shares and self.whole_time - self.saved_time,
            "predicted_wall_speedup": self.shares and self.wall_speedup,
            "selector_saving": self.selector_saving,
            "carried_to": to and {"nodes": to.nodes, "ppn": to.ppn},
        }

    def _outcome(self, call: CallCount) -> CallOutcome:
        """Give the call the speed-up of the nearest size that was verified."""
        shape = call.shape or max(self.setup.shapes, key=lambda shape: shape.ranks)
        route, choice = self.plan.choice(call.collective, shape, call.size_bytes)
        if route is Delivery.DEFAULT or not call.is_tunable:
            return CallOutcome(call, shape, Delivery.DEFAULT, Candidate(call.collective), None)

        def distance(row: Row) -> tuple[object, ...]:
            by_size = size_distance(row.size_bytes, call.size_bytes)
            return shape_distance(row.shape, shape), row.choice != choice, by_size

        rows = [
            row for row in self._rows if (row.collective, row.route) == (call.collective, route)
        ]
        if not rows:
            return CallOutcome(call, shape, route, choice, 1.0)
        row = min(rows, key=distance)
        return CallOutcome(call, shape, route, choice, row.speedup.ratio, self._least_s(call, row))

    def _least_s(self, call: CallCount, row: Row) -> float:
        """Return what the calls take at the benchmark's tuned time, where all ranks wait that long.

        A program's ranks seldom start a call together, which hides some of a slow default's time.
        """
        called, job = COLLECTIVES[call.collective], self.job
        is_comparable = self.setup.source.is_real and job.wall_s and not job.carried_to
        if not (is_comparable and job.ranks and called.is_blocking) or called.is_rooted:
            return 0.0
        calls_per_rank = call.count * (call.ranks or job.ranks) / job.ranks
        by_size = min(1.0, call.size_bytes / row.size_bytes) if row.size_bytes else 1.0
        return calls_per_rank * by_size * row.tuned_us / 1e6

    @cached_property
    def _rows(self) -> list[Row]:
        return [row for row in self.result.all_rows if not row.job]


def without_selector(plan: Plan) -> Plan:
    """Return the plan less the selector, and less any pin that was not timed without it."""
    selected = {rule.collective for rule in plan.in_selector}
    return plan.where(lambda r: r.delivery is Delivery.FILE or r.collective not in selected)


def prediction_of(setup: Setup, result: Result) -> Prediction | None:
    """Predict the application's gain, or return None if the search was given no calls."""
    prediction = Prediction(setup, result, result.plan)
    return prediction if prediction.default_time else None
