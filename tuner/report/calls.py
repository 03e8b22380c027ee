"""List an application's calls, each with its rule or the reason that it has none."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from topology.units import format_size
from tuner.plan import Plan
from tuner.report.application import CallOutcome, Prediction, prediction_of
from tuner.run import Run
from tuner.storage.records import DECISION
from tuner.validation.statistics import LEAST_GAIN
from tuner.workload.calls import CallCount
from tuner.workload.weights import time_of

_HEADER = ["collective", "size", "layout", "share", "speed-up", "rule, or why there is none"]
_MOSTLY = 0.9
_LEAST_SHOWN = 0.005  # of the time in collectives


@dataclass(frozen=True)
class CallTable:
    run: Run
    prediction: Prediction

    def rows(self, most: int, label: Callable[[Delivery, Candidate], str]) -> list[list[str]]:
        """Return a header, the heaviest calls, and a last line for all the others."""
        outcomes, whole = self.prediction.outcomes, self.prediction.whole_time
        least = _LEAST_SHOWN * self.prediction.default_time
        shown = [each for each in outcomes[:most] if time_of(each.call) >= least]
        others = outcomes[len(shown) :]
        rows = [
            [
                each.call.collective,
                format_size(each.call.size_bytes),
                str(each.shape if each.call.is_tunable else each.call.shape or "-"),
                f"{time_of(each.call) / whole:.1%}",
                f"{each.speedup:.2f}x" if each.speedup else "-",
                self._reason(each) or label(each.route, each.choice),
            ]
            for each in shown
        ]
        if others:
            share = sum(time_of(each.call) for each in others) / whole
            tuned = f"{sum(bool(each.speedup) for each in others)} with a rule"
            rows.append([f"{len(others)} more", "", "", f"{share:.1%}", "", tuned])
        return [_HEADER, *rows]

    @property
    def json(self) -> list[dict[str, Any]]:
        return [
            each.call.json
            | {
                "share": time_of(each.call) / self.prediction.default_time,
                "chosen_by": each.route,
                "algorithm": each.choice.algorithm,
                "params": dict(each.choice.params),
                "speedup": each.speedup,
                "reason": self._reason(each),
            }
            for each in self.prediction.outcomes
        ]

    def _reason(self, outcome: CallOutcome) -> str | None:
        if outcome.speedup:
            return None
        call = outcome.call
        return _why_untunable(call) or self._why_unsearched(outcome) or self._why_no_gain(outcome)

    def _why_unsearched(self, outcome: CallOutcome) -> str | None:
        call, setup, result = outcome.call, self.run.setup, self.run.result
        if call.collective in result.failed:
            return "its search failed; the same command tries it again"
        if call.collective not in self._searched:
            if call.waiting_s > _MOSTLY * time_of(call):
                return "not searched: it mostly waits for late ranks"
            return f"not searched; add it with --coll {call.collective}"
        if not setup.covers(outcome.shape):
            return "this layout was not searched"
        if call.size_bytes > setup.sizes_of(call.collective)[-1]:
            return "larger than the sizes that were searched"
        if not call.size_bytes and setup.sizes_of(call.collective)[0]:
            return "it sends nothing"
        return None

    def _why_no_gain(self, outcome: CallOutcome) -> str:
        name, notes = outcome.call.collective, self.run.result.notes
        chosen = [
            rule
            for rule in self._decided[name].rules
            if rule.covers(name, outcome.shape, outcome.call.size_bytes)
        ]
        if not chosen:
            return f"nothing beat the default by {LEAST_GAIN - 1:.0%}"
        texts = [text for about, text in notes if about in (name, "export", "selector")]
        dropped = [t.partition("dropped, since ")[2].rstrip(".") for t in texts if "dropped, " in t]
        for rule in chosen:
            own = (re.match(rf"{re.escape(str(rule))} (?:\(.*?\) )?(.*)", text) for text in dropped)
            if verdict := next(filter(None, own), None):
                return f"its rule was dropped, since it {verdict[1].partition('; it stays')[0]}"
        general = (text for text in dropped if " rule for " not in text)
        return f"its rule was dropped, since {next(general, 'it was not proven')}"

    @cached_property
    def _searched(self) -> set[str]:
        return {row.collective for row in self.run.result.rows} | self._decided.keys()

    @cached_property
    def _decided(self) -> dict[str, Plan]:
        """Each collective's rules, as they were before their proof."""
        untuned = {row.collective: Plan() for row in self.run.result.rows}
        decisions = self.run.store.all(DECISION)
        number = self.run.result.attempt.number
        return untuned | {d.collective: d.plan for d in decisions if d.attempt <= number}


def _why_untunable(call: CallCount) -> str | None:
    if call.is_tunable:
        return None
    if call.collective not in COLLECTIVES:
        return "this collective cannot be tuned"
    if not call.ranks:
        return "calls between two groups cannot be tuned"
    return "one rank has nothing to tune" if call.ranks == 1 else "its nodes have unequal ranks"


def call_table(run: Run) -> CallTable | None:
    prediction = prediction_of(run.setup, run.result)
    return CallTable(run, prediction) if prediction else None
