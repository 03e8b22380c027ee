"""Compare an application's runs with and without an export."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any, ClassVar

from topology.placement import Shape
from topology.units import counted, format_time
from tuner.run import Run
from tuner.storage.records import APPLICATION_TRIAL, RESULT, ApplicationTrial, Speedup
from tuner.validation.statistics import speedups
from tuner.workload.shares import LEAST_SAVING


@dataclass(frozen=True)
class Comparison:
    default_s: float
    tuned_s: float
    speedup: Speedup

    @property
    def cells(self) -> list[str]:
        return [
            format_time(self.default_s * 1e6),
            format_time(self.tuned_s * 1e6),
            f"{self.speedup.ratio:.2f}x",
            f"{self.speedup.low:.2f}-{self.speedup.high:.2f}",
        ]


@dataclass(frozen=True)
class TrialOutcome:
    trial: ApplicationTrial
    is_current: bool = True  # the rules that it tried are the folder's rules still
    HEADER: ClassVar = ("time", "default", "tuned", "speed-up", "95% range")

    @property
    def layout(self) -> str:
        ranks, nodes = self._job
        if not (ranks and nodes):
            return "an unknown layout"
        return f"{ranks} ranks on {nodes}" if ranks % nodes else str(Shape(nodes, ranks // nodes))

    @property
    def library(self) -> str | None:
        return self.trial.default[0].library if self.trial.default else None

    @property
    def wall(self) -> Comparison | None:
        return self._times.get("wall")

    @property
    def findings(self) -> list[str]:
        if not self.wall:
            return [f"Only under the export, the application {self.trial.failure}."]
        wall = self.wall.speedup
        if wall.high < 1 and wall.ratio < 0.99:
            return [f"The application is slower under the export: {wall.ratio:.2f}x (measured)."]
        return []

    @property
    def headline(self) -> str:
        if not self.wall:
            return "The application failed under the export"
        if self.findings:
            return "The application is slower under the export"
        if self.wall.speedup.low > 1:
            return f"The application ran {self.wall.speedup.ratio:.2f}x as fast"
        return "The application's wall time shows no clear change"

    @property
    def sentences(self) -> list[str]:
        if self.findings:
            return [f"{self.findings[0]} Do not deploy it."]
        trial = self.trial
        texts = [f"{self.headline} on {self.layout} (measured, {len(trial.tuned)} runs each way)."]
        if selector := self._selector:
            saving, low, high = (1 - 1 / r for r in (selector.ratio, selector.low, selector.high))
            advice = " That is too little: search without --selector." * (high < LEAST_SAVING)
            texts.append(
                f"The selector saves {saving:.1%} of the wall time over files alone (measured, "
                f"95% range {low:.1%} to {high:.1%}).{advice}"
            )
        if trial.agreed_lines:
            lines = counted(trial.agreed_lines, "line")
            texts.append(f"{lines} of output agreed in every run, within {trial.tolerance:g}.")
        return texts

    @property
    def table(self) -> list[list[str]]:
        return [[name, *each.cells] for name, each in self._times.items()]

    @property
    def json(self) -> dict[str, Any]:
        trial, (ranks, nodes), selector = self.trial, self._job, self._selector
        facts = {"source": "measured", "command": trial.command, "runs": len(trial.tuned)}
        facts |= {"ranks": ranks, "nodes": nodes, "date": trial.date, "library": self.library}
        for name in ("wall", "collective"):
            each = self._times.get(name)
            facts |= {
                f"{name}_speedup": each and each.speedup.ratio,
                f"{name}_interval": each and [each.speedup.low, each.speedup.high],
                f"{name}_default_s": each and each.default_s,
                f"{name}_tuned_s": each and each.tuned_s,
            }
        return facts | {
            "selector_saving": selector and 1 - 1 / selector.ratio,
            "agreed_lines": trial.agreed_lines,
            "outputs": trial.outputs,
            "current": self.is_current,
            "findings": self.findings,
        }

    @property
    def _job(self) -> tuple[int | None, int | None]:
        return next(((run.ranks, run.nodes) for run in self.trial.default), (None, None))

    @cached_property
    def _times(self) -> dict[str, Comparison]:
        """The wall and collective times, compared over pairs of runs. A failed trial has none."""
        trial = self.trial
        if trial.failure:
            return {}
        pairs = list(zip(trial.default, trial.tuned, strict=True))
        times = {"wall": _compared([(a.wall_s, b.wall_s) for a, b in pairs])}
        if in_files := list(zip(trial.default, trial.in_files, strict=False)):
            times["wall, files alone"] = _compared([(a.wall_s, b.wall_s) for a, b in in_files])
        inside = [(a.collective_s or 0, b.collective_s or 0) for a, b in pairs]
        return times | ({"collective": _compared(inside)} if all(map(all, inside)) else {})

    @cached_property
    def _selector(self) -> Speedup | None:
        pairs = zip(self.trial.in_files, self.trial.tuned, strict=False)
        walls_s = [(files.wall_s, tuned.wall_s) for files, tuned in pairs]
        return _compared(walls_s).speedup if walls_s and self.wall else None


def trials_of(run: Run) -> list[TrialOutcome]:
    """Return the last trial of each command on each layout.

    The one that should lead comes first: of today's rules, with a finding if any has, and latest.
    """
    plans = [result.plan for result in run.store.all(RESULT)]
    latest: dict[tuple[str, str], TrialOutcome] = {}
    for trial in reversed(run.store.all(APPLICATION_TRIAL)):
        outcome = TrialOutcome(trial, plans[trial.export - 1 : trial.export] == plans[-1:])
        latest.setdefault((outcome.layout, trial.command), outcome)
    return sorted(latest.values(), key=lambda each: (not each.is_current, not each.findings))


def _compared(pairs_s: Sequence[tuple[float, float]]) -> Comparison:
    speedup = speedups({"": [default / tuned for default, tuned in pairs_s]})[""]
    return Comparison(median(p[0] for p in pairs_s), median(p[1] for p in pairs_s), speedup)
