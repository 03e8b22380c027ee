"""A whole search of NCCL's or RCCL's settings: survey, decide, verify, export."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import JobLost
from benchmarks.launch.slurm.allocation import Allocation
from benchmarks.nccl import space
from benchmarks.nccl.evaluator import NcclEvaluator
from benchmarks.nccl.programs import sweeps_over
from topology.errors import TunerError
from topology.files import scratch_folder
from topology.placement import Shape
from topology.units import format_size
from tuner.libraries.mpich.export import publish
from tuner.libraries.nccl.export import (
    TARGET,
    deliver,
    files_of,
    files_of_run,
    side_effects,
    variables_of,
)
from tuner.libraries.nccl.rows import row_of
from tuner.libraries.nccl.survey import GpuSite, asking_by_file, survey
from tuner.messages import log
from tuner.pipeline.attempt import Progress, begin, is_finished
from tuner.pipeline.budget import Budget
from tuner.pipeline.deliver import claim_folder, keep_earlier_export
from tuner.plan import Plan
from tuner.request import Request
from tuner.run import RESULT, Attempt, Goal, Result, Row, Run
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.problem import Cell, Problem, Ranking
from tuner.search.rules import rules_from
from tuner.storage.store import Kind, Store
from tuner.validation.confirm import confirm, finalists, winners
from tuner.validation.prune import Note, as_dropped, verify_and_prune, without_rules
from tuner.validation.statistics import is_slower, median_us
from tuner.validation.verify import points_to_verify, trials_under
from tuning_json.nccl import without_channels
from tuning_json.table import Rule

_SHARES = {"protocols": 0.25, "channels": 0.25, "confirm": 0.35}  # of a collective's budget
_VERIFY = ("export", "verify")
_VERIFY_SHARE = 1 - sum(_SHARES.values())
_WORTH_CONFIRMING = 1.02
_NEXT_STEP = (
    "Set nccl.tuner_plugin in the profile, let the ranks see the run's folder, and run the same "
    "command again."
)


@dataclass(frozen=True)
class Confirmation:
    """One collective's winners, as they were timed when forced by variables."""

    attempt: int
    collective: str
    plan: Plan
    rows: tuple[Row, ...]


CONFIRMATION = Kind("nccl_confirmation", Confirmation)


def search(request: Request, allocation: Allocation, progress: Progress) -> Run:
    began_s = time.monotonic()
    goal = Goal(request.collectives, request.policy, request.budget_s, request.seed)
    with claim_folder(request.out) as store:
        progress.on_phase("survey")
        site = survey(request, allocation, store)
        earlier = store.last(RESULT)
        if earlier and is_finished(store, goal) and earlier.verified:
            log.info(f"{request.out} holds this search, finished; nothing is measured again.")
        else:
            work = _Search(site, goal, request.out, store, progress)
            result = work.run(used_s=time.monotonic() - began_s)
            keep_earlier_export(request.out, store, files_of_run)
            store.add(TARGET, site.target)
            store.add(RESULT, result)
        run = Run.open(request.out, store)
        deliver(run)
    return run


class _Search:
    def __init__(
        self, site: GpuSite, goal: Goal, folder: Path, store: Store, progress: Progress
    ) -> None:
        self._site, self._goal, self._folder, self._progress = site, goal, folder, progress
        ask = partial(asking_by_file, site.target, folder)
        self._evaluator = NcclEvaluator(site.programs, site.setup.sizes, ask=ask)
        self._bench = Bench(self._evaluator, store, on_progress=progress.on_time)
        self._cells = [Cell(s, size) for s in site.setup.shapes for size in site.setup.sizes]

    def run(self, used_s: float) -> Result:
        site, bench, collectives = self._site, self._bench, self._goal.collectives
        shares = {(c, step): share for c in collectives for step, share in _SHARES.items()}
        shares[_VERIFY] = _VERIFY_SHARE * len(collectives)
        attempt, schedule, cut_short = begin(
            bench, self._goal, shares, used_s, site.programs.allocation, self._progress
        )
        # What earlier commands found for other collectives shares the file, and its trial.
        latest = {each.collective: each for each in bench.store.all(CONFIRMATION)}
        for collective in collectives:
            if collective not in latest or latest[collective].attempt != attempt.number:
                latest[collective] = self._decide(collective, attempt, schedule)
                bench.store.add(CONFIRMATION, latest[collective])
        plan = sum((each.plan for each in latest.values()), Plan())
        with schedule.phase(*_VERIFY) as until_s:
            plan, rows, notes = self._verify(plan, list(latest), attempt, until_s)
        if plan.rules:
            notes.append(("export", side_effects(site.target)))
            if site.has_own_tuner:
                notes.append(("export", "the default has a tuner, which the file displaces."))
        spent_s = bench.spent_s - attempt.began_s
        return Result(attempt, plan, tuple(rows), tuple(notes), True, spent_s, cut_short)

    def _decide(self, collective: str, attempt: Attempt, schedule: Budget) -> Confirmation:
        bench, default = self._bench, Candidate(collective)
        candidates = partial(self._candidates, collective)
        # No model ranks these, and they are few, so each is timed before any is timed twice.
        first = [
            cell.point(candidate)
            for cell in self._cells
            for candidate in candidates(cell)
            if not candidate.get("channels")
        ]
        with schedule.phase(collective, "protocols") as until_s:
            bench.measure({point: 1 for point in first if point.candidate.is_default})
            bench.measure(dict.fromkeys(first, 1), until_s=until_s)
        with schedule.phase(collective, "channels") as until_s:
            problem = Problem(default, tuple(self._cells), candidates, bisect=False)
            contenders = _promising(explore(problem, bench, until_s, self._goal.seed))
        points = [cell.point(c) for cell, rivals in contenders.items() for c in rivals]
        with schedule.phase(collective, "confirm") as until_s:
            confirmed = confirm(bench, points, f"confirm {attempt.number} {collective}", until_s)
        best = winners(contenders, confirmed, default)
        rows = [
            row_of(cell, choice, median_us(bench.samples()[cell.point(default)]), confirmed)
            for cell, choice in best.items()
        ]
        return Confirmation(attempt.number, collective, Plan(rules_from(best)), tuple(rows))

    def _candidates(self, collective: str, cell: Cell) -> list[Candidate]:
        """Less those whose algorithm and protocol have failed with the library's own channels."""
        site, failures = self._site, self._bench.failures
        channels, environment = site.channels.get(cell.shape), site.programs.environment
        offered = space.candidates(
            collective, site.target.library, cell.shape, channels, environment
        )
        return [
            candidate
            for candidate in offered
            if space.suits(candidate, cell.size_bytes)
            and (cell.shape, without_channels(candidate)) not in failures
        ]

    def _verify(
        self, plan: Plan, collectives: Sequence[str], attempt: Attempt, until_s: float
    ) -> tuple[Plan, list[Row], list[Note]]:
        @contextmanager
        def exported(plan: Plan) -> Iterator[NcclEvaluator]:
            with self._exported(plan) as variables:
                yield self._evaluator.under(variables)

        put_on_trial = trials_under(exported, self._bench, f"verify {attempt.number}", until_s)
        plan, idle = self._without_idle_rules(plan)
        points = points_to_verify(self._site.setup, plan, collectives)
        plan, rows, pruned = verify_and_prune(plan, points, put_on_trial)
        notes = as_dropped(idle + pruned)
        notes += [
            (
                row.collective,
                f"{format_size(row.size_bytes)} on {row.shape} has no rule, yet is slower under "
                f"the file ({row.speedup.ratio:.2f}x).",
            )
            for row in rows
            if plan.rules and row.route == "default" and row.speedup.high < 1
            if is_slower(row.speedup)
        ]
        return plan, rows, notes

    def _without_idle_rules(self, plan: Plan) -> tuple[Plan, list[Note]]:
        """Asks the library what it does under the very file."""
        by_launch: dict[tuple[str, Shape], list[Rule]] = defaultdict(list)
        for rule in plan.rules:
            by_launch[rule.collective, Shape(rule.min_nodes, rule.ppn)].append(rule)
        idle = []
        with self._exported(plan) as variables:
            for (collective, shape), rules in by_launch.items():
                choices = self._choices(collective, shape, variables)
                for rule in rules:
                    ran = {c for size, c in choices.items() if rule.covers(collective, shape, size)}
                    if ran and without_channels(rule.candidate) not in ran:
                        idle.append(rule)
        return without_rules(plan, idle)

    def _choices(
        self, collective: str, shape: Shape, variables: Mapping[str, str]
    ) -> dict[int, Candidate]:
        choices: dict[int, Candidate] = {}
        for sweep in set(sweeps_over(self._site.setup.sizes).values()):
            with suppress(JobLost):  # the trial meets the same failure, and records it
                _, trace = self._site.programs.trace(collective, shape, sweep, variables)
                if not trace.rows_read:
                    raise TunerError(f"the tuner plugin did not read the file. {_NEXT_STEP}")
                choices |= trace.choices
        return choices

    @contextmanager
    def _exported(self, plan: Plan) -> Iterator[Mapping[str, str]]:
        target = self._site.target
        with scratch_folder(self._folder) as scratch:
            publish(scratch, files_of(target, plan, self._site.setup.source, scratch), {})
            yield variables_of(target, plan, scratch)


def _promising(ranking: Ranking) -> dict[Cell, list[Candidate]]:
    """One setting is always the default under another name, and each finalist costs launches."""
    chosen = {}
    for cell, rivals in finalists(ranking).items():
        times_us = {estimate.candidate: estimate.time_us for estimate in ranking[cell]}
        chosen[cell] = [
            rival
            for rival in rivals
            if times_us[Candidate(rival.collective)] >= _WORTH_CONFIRMING * times_us[rival]
        ]
    return chosen
