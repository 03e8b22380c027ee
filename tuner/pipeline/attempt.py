"""Starting or resuming a command's work in a store, within its budget and the job's time limit."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.launch.slurm.allocation import Allocation
from topology.errors import TunerError
from tuner.messages import log
from tuner.search.bench import Bench
from tuner.search.budget import Budget, Phase
from tuner.storage.records import ATTEMPT, RESULT, Attempt, Goal

_WRAP_UP_S = 4.0  # for the export and the report
_LIMIT_MARGIN_S, _LIMIT_MARGIN_SHARE = 15.0, 0.1


@dataclass
class Progress:
    """Tells a listener what is being done and how much of the budget is gone."""

    listener: Callable[[str, float], None] = lambda label, share: None
    label: str = "starting"
    began_s: float = 0.0
    budget_s: float = 1.0
    share: float = 0.0

    def on_phase(self, label: str) -> None:
        self.label = label
        self.listener(label, self.share)

    def on_time(self, spent_s: float) -> None:
        self.share = min(1.0, (spent_s - self.began_s) / self.budget_s)
        self.listener(self.label, self.share)


def begin(
    bench: Bench,
    goal: Goal,
    shares: Mapping[Phase, float],
    used_s: float,
    allocation: Allocation | None,
    progress: Progress,
) -> tuple[Attempt, Budget, bool]:
    """Start or resume the goal's attempt, and say whether the job will end before its budget.

    `used_s` of the budget went on getting ready.
    """
    attempt, result = bench.store.last(ATTEMPT), bench.store.last(RESULT)
    was_cut_short = bool(result and result.attempt.goal == goal)
    if attempt and attempt.goal == goal and not (result and result.attempt == attempt):
        log.info(f"Resuming after {bench.spent_s - attempt.began_s:.0f} s of measuring.")
    else:
        began_s = result.attempt.began_s if result and was_cut_short else bench.spent_s - used_s
        attempt = Attempt(attempt.number + 1 if attempt else 1, goal, began_s)
        bench.store.add(ATTEMPT, attempt)
    end_s = attempt.began_s + goal.budget_s - _WRAP_UP_S
    cut_short = False
    if allocation and (ends_at := allocation.ends_at):
        left_s = (ends_at - time.time()) * (1 - _LIMIT_MARGIN_SHARE) - _LIMIT_MARGIN_S
        if left_s <= 0:
            raise TunerError("the job is about to end; run the same command in a longer one")
        if cut_short := bench.spent_s + left_s < end_s:
            end_s = bench.spent_s + left_s
            log.warning(
                f"the job's time limit leaves {left_s:.0f} s, so the search will stop early"
            )
    progress.began_s, progress.budget_s = attempt.began_s, max(1.0, end_s - attempt.began_s)
    return attempt, Budget(bench, attempt.number, end_s, shares, progress.on_phase), cut_short
