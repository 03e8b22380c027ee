"""A whole search, of any library: survey, search, confirm, export, verify, deliver."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

from algorithms.collectives import COLLECTIVES
from benchmarks.evaluators.interface import Sample
from topology.errors import TunerError
from tuner.library import Library, Runner
from tuner.messages import log
from tuner.pipeline.allowances import VERIFY, affordable_layouts, allowances, conformance_s, within
from tuner.pipeline.attempt import begin, grace_s, naming_the_time_limit
from tuner.pipeline.decide import decide
from tuner.pipeline.deliver import claim_folder, deliver, keep_earlier_export
from tuner.pipeline.first_launch import first_points
from tuner.pipeline.growth import grown
from tuner.pipeline.progress import Progress
from tuner.pipeline.trials import Verdict, predicted, split_rows, verified
from tuner.plan import Note, Plan
from tuner.request import Request
from tuner.run import Run
from tuner.search.bench import Bench
from tuner.storage.records import DECISION, PREDICTION, RESULT, Attempt, Goal, Result
from tuner.storage.store import Store
from tuner.validation.points import points_to_verify
from tuner.validation.prune import as_dropped, without_rules


def tune(library: type[Library], request: Request, progress: Progress | None = None) -> Run:
    began, progress, folder = time.monotonic(), progress or Progress(), request.out
    request, growths = grown(request)
    progress.expect(request.budget_s)
    goal = Goal(
        request.collectives,
        request.policy,
        request.budget_s,
        request.seed,
        request.weights,
        request.sampler,
    )
    goal = replace(goal, growths=growths)
    with ExitStack() as stack:
        open_store = cache(lambda: stack.enter_context(claim_folder(folder, library)))
        runner = library.survey(request, open_store)
        store = open_store()
        earlier = Run.read(folder, store, [library]) if store.last(RESULT) else None
        if earlier and _is_finished(earlier, goal):
            log.info(f"{folder} holds this search, finished; nothing is measured again.")
        else:
            work = _Work(runner, goal, folder, store, earlier.result if earlier else None, progress)
            with naming_the_time_limit(runner.allocation):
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
        self._earlier_rows, earlier_notes = (
            (earlier.all_rows, earlier.notes) if earlier else ((), ())
        )
        plans = (
            {r.collective: earlier.plan.only(r.collective) for r in earlier.rows} if earlier else {}
        )
        # Those that hand over to this command's are decided again, after them.
        delegates = {c.name: c.hands_over_to for c in COLLECTIVES.values() if c.hands_over_to}
        followers = [c for c in plans if delegates.get(c) in goal.collectives]
        wanted = dict.fromkeys([*goal.collectives, *followers])
        self._collectives = sorted(wanted, key=lambda c: c in delegates)
        delegates_first = groupby(self._collectives, lambda c: delegates.get(c) in wanted)
        self._batches = [list(batch) for _, batch in delegates_first]
        self._plans = {c: plan for c, plan in plans.items() if c not in wanted}
        self._notes = [note for note in earlier_notes if note[0] in self._plans]

    def run(self, used_s: float) -> Result:
        runner, store, setup = self._runner, self._store, self._runner.library.setup
        with runner.baseline() as evaluator:
            bench = Bench(evaluator, store, calls_are_cheap=runner.calls_are_cheap)
            first = first_points(runner, self._collectives[0], self._goal.sampler, bench)
            allowed = allowances(runner, self._goal, self._batches)
            attempt, budget, cut_short = begin(
                bench, self._goal, allowed, first, used_s, runner.allocation, self._progress
            )
            decided = {d.collective: d for d in store.all(DECISION) if d.attempt == attempt.number}
            for batch in self._batches:
                if not decided.keys() >= set(batch):
                    for decision in decide(runner, batch, attempt, bench, budget, {**self._plans}):
                        store.add(DECISION, decided.setdefault(decision.collective, decision))
                for collective in batch:
                    self._plans[collective] = decided[collective].plan
                    self._notes += [(collective, note) for note in decided[collective].notes]
            with budget.phase(*VERIFY):
                plan, timed, dropped = self._verify(bench, attempt, budget.end_s)
        rows, others = split_rows(setup, timed, list(self._plans))
        if not rows:
            raise TunerError(
                "the time ran out before anything was verified",
                "run the command again with a longer --budget, or in a longer job",
            )
        notes, spent_s = (*self._notes, *as_dropped(dropped)), bench.spent_s - attempt.began_s
        is_verified = runner.source.launches
        return Result(attempt, plan, rows, notes, is_verified, spent_s, cut_short, others, True)

    def _verify(self, bench: Bench, attempt: Attempt, until_s: float) -> Verdict:
        runner, setup = self._runner, self._runner.library.setup
        plan = sum(self._plans.values(), Plan())
        layouts = affordable_layouts(runner, bench.launch_s, until_s - bench.spent_s)
        plan, unaffordable = within(plan, layouts, self._collectives)
        plan, dropped = self._screened(
            plan, conformance_s(runner, bench.launch_s, until_s - bench.spent_s)
        )
        proven = self._still_proven(plan)
        unproven = [collective for collective in self._plans if collective not in proven]
        elsewhere = runner.source.launches and runner.calls_are_cheap
        points = points_to_verify(setup, plan, unproven, elsewhere)
        points = [point for point in points if {point.shape, point.job_shape} <= set(layouts)]
        if runner.source.launches:
            series = f"verify {attempt.number}"
            more_s = grace_s(attempt, runner.allocation, bench.spent_s, until_s)
            plan, rows, pruned = verified(
                runner, plan, points, self._folder, bench, series, until_s, more_s
            )
            self._store_predictions(bench)
        else:
            assert runner.predict_us
            plan, rows, pruned = predicted(plan, points, runner.predict_us)
        kept_rows = [row for row in self._earlier_rows if row.collective in proven]
        return plan, kept_rows + rows, unaffordable + dropped + pruned

    def _screened(self, plan: Plan, calls_s: float) -> tuple[Plan, list[Note]]:
        """Without what is known to be unsafe, has no effect, or gives wrong results."""
        plan, withdrawn = self._runner.library.without_known_faults(plan)
        self._notes += withdrawn
        plan, idle = without_rules(plan, self._runner.idle_rules(plan))
        plan, wrong = self._runner.conforming(plan, calls_s)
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
