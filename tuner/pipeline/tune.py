"""A whole search, of any library: survey, search, confirm, export, verify, deliver."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from algorithms.collectives import COLLECTIVES
from benchmarks.evaluators.interface import Sample
from tuner.library import Library, Runner
from tuner.messages import log
from tuner.pipeline.attempt import Progress, begin
from tuner.pipeline.decide import decide
from tuner.pipeline.deliver import claim_folder, deliver, keep_earlier_export
from tuner.pipeline.trials import Verdict, predicted, verified
from tuner.plan import Note, Plan
from tuner.request import Request
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.search.budget import Phase
from tuner.storage.records import DECISION, PREDICTION, RESULT, Goal, Result
from tuner.storage.store import Store
from tuner.validation.prune import as_dropped, without_rules
from tuner.validation.verify import points_to_verify
from tuner.workload.calls import read_calls

_VERIFY = ("export", "verify")


def tune(library: type[Library], request: Request, progress: Progress | None = None) -> Run:
    began, progress, folder = time.monotonic(), progress or Progress(), request.out
    calls = read_calls(request.calls, log.info) if request.calls else []
    weights = tuple((call.collective, call.size_bytes, float(call.count)) for call in calls)
    goal = Goal(
        request.collectives,
        request.policy,
        request.budget_s,
        request.seed,
        weights,
        request.sampler,
    )
    with ExitStack() as stack:
        open_store = cache(lambda: stack.enter_context(claim_folder(folder, library)))
        runner = library.survey(request, open_store)
        store = open_store()
        earlier = Run.read(folder, store, [library]) if store.last(RESULT) else None
        if earlier and _is_finished(earlier, goal):
            log.info(f"{folder} holds this search, finished; nothing is measured again.")
        else:
            work = _Work(runner, goal, folder, store, earlier.result if earlier else None, progress)
            result = work.run(used_s=time.monotonic() - began)
            if earlier:
                keep_earlier_export(earlier)
            store.add(RESULT, result)
        return deliver(folder, store, library)


def _is_finished(run: Run, goal: Goal) -> bool:
    result = run.result
    is_proven = result.verified or not run.setup.source.launches
    return result.attempt.goal == goal and is_proven and not result.cut_short


class _Work:
    """What a command adds to a folder. It keeps what earlier ones found for other collectives."""

    def __init__(
        self,
        runner: Runner,
        goal: Goal,
        folder: Path,
        store: Store,
        earlier: Result | None,
        progress: Progress,
    ) -> None:
        self._runner, self._goal, self._folder, self._store = runner, goal, folder, store
        self._progress = progress
        self._earlier_rows, earlier_notes = (earlier.rows, earlier.notes) if earlier else ((), ())
        plans = (
            {r.collective: earlier.plan.only(r.collective) for r in earlier.rows} if earlier else {}
        )
        # Those that hand over to this command's are decided again, after them.
        delegates = {c.name: c.hands_over_to for c in COLLECTIVES.values() if c.hands_over_to}
        followers = [c for c in plans if delegates.get(c) in goal.collectives]
        wanted = dict.fromkeys([*goal.collectives, *followers])
        self._collectives = sorted(wanted, key=lambda c: c in delegates)
        self._plans = {c: plan for c, plan in plans.items() if c not in wanted}
        self._notes = [note for note in earlier_notes if note[0] in self._plans]

    def run(self, used_s: float) -> Result:
        runner, store, progress = self._runner, self._store, self._progress
        with runner.baseline() as evaluator:
            bench = Bench(
                evaluator,
                store,
                on_progress=progress.on_time,
                calls_are_cheap=runner.calls_are_cheap,
            )
            attempt, budget, cut_short = begin(
                bench, self._goal, self._shares(), used_s, runner.allocation, progress
            )
            decided = {d.collective: d for d in store.all(DECISION) if d.attempt == attempt.number}
            for collective in self._collectives:
                if not (decision := decided.get(collective)):
                    decision = decide(runner, collective, attempt, bench, budget, self._plans)
                    store.add(DECISION, decision)
                self._plans[collective] = decision.plan
                self._notes += [(collective, note) for note in decision.notes]
            with budget.phase(*_VERIFY) as until_s:
                plan, rows, dropped = self._verify(bench, f"verify {attempt.number}", until_s)
        notes = (*self._notes, *as_dropped(dropped))
        spent_s = bench.spent_s - attempt.began_s
        return Result(attempt, plan, tuple(rows), notes, runner.source.launches, spent_s, cut_short)

    def _shares(self) -> dict[Phase, float]:
        """All collectives are verified together, at the end."""
        shares: dict[Phase, float] = {}
        for collective in self._collectives:
            for step, share in self._runner.shares(collective, self._goal).items():
                phase = _VERIFY if step == "verify" else (collective, step)
                shares[phase] = shares.get(phase, 0.0) + share
        return shares

    def _verify(self, bench: Bench, series: str, until_s: float) -> Verdict:
        runner = self._runner
        plan, dropped = self._screened(sum(self._plans.values(), Plan()))
        proven = self._still_proven(plan)
        points = points_to_verify(
            runner.library.setup, plan, [c for c in self._plans if c not in proven]
        )
        if runner.source.launches:
            plan, rows, pruned = verified(
                runner, plan, points, self._folder, bench, series, until_s
            )
            self._store_predictions(bench)
        else:
            assert runner.predict_us
            plan, rows, pruned = predicted(plan, points, runner.predict_us)
        kept_rows = [row for row in self._earlier_rows if row.collective in proven]
        return plan, kept_rows + rows, dropped + pruned

    def _screened(self, plan: Plan) -> tuple[Plan, list[Note]]:
        """Without what is known to be unsafe, has no effect, or gives wrong results."""
        plan, withdrawn = self._runner.library.without_known_faults(plan)
        self._notes += withdrawn
        plan, idle = without_rules(plan, self._runner.idle_rules(plan))
        plan, wrong = self._runner.conforming(plan)
        return plan, idle + wrong

    def _still_proven(self, plan: Plan) -> Sequence[str]:
        """The collectives whose earlier rows hold under this plan."""
        rows = self._earlier_rows if self._runner.library.collectives_are_independent else ()
        changed = {r.collective for r in rows if plan.choice_at(r.point) != (r.route, r.choice)}
        return [r.collective for r in rows if r.collective not in (*changed, *self._collectives)]

    def _store_predictions(self, bench: Bench) -> None:
        """For the report's plot of the model against the times."""
        known = {sample.point for sample in self._store.all(PREDICTION)}
        for point in bench.samples():
            if self._runner.predict_us and point not in known:
                self._store.add(PREDICTION, Sample(point, self._runner.predict_us(point), "model"))
