"""A whole search: survey, decide, verify, export."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from algorithms.mpich.catalog import HANDS_OVER_TO
from benchmarks.evaluators.interface import Point, Sample
from benchmarks.evaluators.model import ModelEvaluator
from benchmarks.preload.selector import build_selector
from topology.model import Topology
from tuner.cluster.site import Site, open_site
from tuner.libraries.mpich.known_faults import without_known_faults
from tuner.libraries.mpich.overlaps import baseline_evaluator, trials, without_idle_rules
from tuner.libraries.mpich.prediction import predictor
from tuner.libraries.mpich.survey import check_memory, survey
from tuner.messages import log
from tuner.pipeline.attempt import Progress, begin, is_finished
from tuner.pipeline.budget import Budget
from tuner.pipeline.decide import Decider
from tuner.pipeline.deliver import claim_folder, deliver, keep_earlier_export, mpich_files
from tuner.plan import Plan
from tuner.request import Request
from tuner.run import DECISION, PREDICTION, RESULT, Attempt, Decision, Goal, Result, Row, Run, Setup
from tuner.search.bench import Bench
from tuner.storage.store import Store
from tuner.storage.tree_cache import TreeCache
from tuner.validation.conformance import conforming
from tuner.validation.prune import Note, as_dropped, verify_and_prune
from tuner.validation.verify import Trial, points_to_verify, predicted_rows
from tuner.workload.calls import read_calls

_SHARES = {"explore": 0.25, "topology trees": 0.14, "confirm": 0.24}  # of a collective's budget
_VERIFY = ("export", "verify")
_VERIFY_SHARE = 1 - sum(_SHARES.values())


def tune(
    request: Request, progress: Progress | None = None, topology: Topology | None = None
) -> Run:
    began = time.monotonic()
    calls = read_calls(request.calls, log.info) if request.calls else []
    weights = tuple((call.collective, call.size_bytes, float(call.count)) for call in calls)
    goal = Goal(request.collectives, request.policy, request.budget_s, request.seed, weights)
    site = open_site(request.machine, request.shapes, topology)
    check_memory(site, request)
    if request.policy.selector:
        build_selector(site.library)  # so that a missing compiler shows before any measuring
    with claim_folder(request.out) as store:
        site, setup = survey(site, request, store)
        if is_finished(store, goal):
            log.info(f"{request.out} holds this search, finished; nothing is measured again.")
        else:
            search = _Search(site, setup, goal, request.out, store)
            result = search.run(progress or Progress(), used_s=time.monotonic() - began)
            keep_earlier_export(request.out, store, mpich_files)
            store.add(RESULT, result)
        run = Run.open(request.out, store)
        deliver(run)
    return run


class _Search:
    def __init__(self, site: Site, setup: Setup, goal: Goal, folder: Path, store: Store) -> None:
        self._site, self._setup, self._goal = site, setup, goal
        self._folder, self._store = folder, store
        self._trees = TreeCache(folder)
        self._predict_us = predictor(setup, self._trees.get)
        self._earlier = Run.open(folder, store).result if store.last(RESULT) else None

    def run(self, progress: Progress, used_s: float) -> Result:
        site, setup = self._site, self._setup
        collectives = self._collectives_to_decide()
        shares = {(c, step): share for c in collectives for step, share in _SHARES.items()}
        shares[_VERIFY] = _VERIFY_SHARE * len(collectives)
        is_model = setup.source == "predicted"
        model = nullcontext(ModelEvaluator(self._predict_us))
        with model if is_model else baseline_evaluator(site, setup, self._folder) as evaluator:
            bench = Bench(
                evaluator, self._store, on_progress=progress.on_time, calls_are_cheap=not is_model
            )
            attempt, schedule, cut_short = begin(
                bench, self._goal, shares, used_s, site.allocation, progress
            )
            plans, kept_rows, notes = self._kept(collectives)
            for collective in collectives:
                decision = self._decide(collective, attempt, bench, schedule, plans)
                plans[collective] = decision.plan
                notes += [(collective, note) for note in decision.notes]
            plan, withdrawn = without_known_faults(
                sum(plans.values(), Plan()), site.library.version
            )
            plan, dropped = without_idle_rules(setup, plan)
            notes += withdrawn
            if not is_model:
                progress.on_phase("conformance")
                plan, wrong = conforming(site, setup, self._folder, plan)
                dropped += wrong
            outdated = {row.collective for row in kept_rows if not _still_holds(row, plan)}
            kept_rows = [row for row in kept_rows if row.collective not in outdated]
            unproven = [c for c in plans if all(row.collective != c for row in kept_rows)]
            points = points_to_verify(setup, plan, unproven)
            if is_model:
                plan, rows, pruned = self._predicted(plan, points)
                dropped += pruned
            else:
                with schedule.phase(*_VERIFY) as until_s:
                    stage = f"verify {attempt.number}"
                    on_trial = trials(site, setup, self._folder, bench, stage, until_s)
                    plan, rows, pruned = verify_and_prune(plan, points, on_trial)
                dropped += pruned
                self._store_predictions(bench)
        notes += as_dropped(dropped)
        spent_s = bench.spent_s - attempt.began_s
        all_rows = (*kept_rows, *rows)
        return Result(attempt, plan, all_rows, tuple(notes), not is_model, spent_s, cut_short)

    def _predicted(self, plan: Plan, points: Sequence[Point]) -> tuple[Plan, list[Row], list[Note]]:
        """Prune by the model's times, also at the rules' ends, where a winner is weakest."""

        def put_on_trial(plan: Plan, points: Sequence[Point]) -> Trial:
            rows = predicted_rows(plan, points, self._predict_us)
            return Trial({row: [row.speedup.ratio] * 2 for row in rows}, [])

        ends = [
            replace(point, size_bytes=size_bytes)
            for rule in (*plan.rules, *plan.selector_rules)
            for point in points
            if rule.covers(point.candidate.collective, point.shape, point.size_bytes)
            for size_bytes in (rule.min_bytes, rule.max_bytes)
        ]
        on_trial = list(dict.fromkeys([*points, *ends]))
        plan, rows, notes = verify_and_prune(plan, on_trial, put_on_trial)
        return plan, rows[: len(points)], notes

    def _decide(
        self,
        collective: str,
        attempt: Attempt,
        bench: Bench,
        schedule: Budget,
        others: Mapping[str, Plan],
    ) -> Decision:
        for decision in self._store.all(DECISION):
            if (decision.attempt, decision.collective) == (attempt.number, collective):
                return decision
        trees = self._trees.get
        decision = Decider(
            self._setup, attempt, collective, bench, schedule, self._predict_us, trees, others
        ).decide()
        self._store.add(DECISION, decision)
        return decision

    def _collectives_to_decide(self) -> list[str]:
        """This command's, and earlier ones that hand over to them; delegates come first."""
        wanted = self._goal.collectives
        followers = [c for c in self._earlier_plans() if HANDS_OVER_TO.get(c) in wanted]
        return sorted(dict.fromkeys([*wanted, *followers]), key=lambda c: c in HANDS_OVER_TO)

    def _earlier_plans(self) -> dict[str, Plan]:
        earlier = self._earlier
        return (
            {r.collective: earlier.plan.only(r.collective) for r in earlier.rows} if earlier else {}
        )

    def _kept(self, redone: Sequence[str]) -> tuple[dict[str, Plan], list[Row], list[Note]]:
        """What earlier commands settled for other collectives."""
        plans = {c: plan for c, plan in self._earlier_plans().items() if c not in redone}
        if not (earlier := self._earlier):
            return plans, [], []
        # Where ranks share nodes, collectives share the within-node rules, so no row still holds.
        are_apart = all(shape.ppn == 1 for shape in self._setup.shapes)
        rows = [row for row in earlier.rows if row.collective in plans and are_apart]
        return plans, rows, [note for note in earlier.notes if note[0] in plans]

    def _store_predictions(self, bench: Bench) -> None:
        known = {sample.point for sample in self._store.all(PREDICTION)}
        for point in bench.samples():
            if point not in known:
                self._store.add(PREDICTION, Sample(point, self._predict_us(point), "model"))


def _still_holds(row: Row, plan: Plan) -> bool:
    return plan.choice_at(row.point) == (row.route, row.choice)
