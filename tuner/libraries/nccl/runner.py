"""NCCL or RCCL on a GPU cluster, as a `Runner`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from algorithms import nccl
from algorithms.candidate import Candidate
from algorithms.nccl import without_channels
from benchmarks.evaluators.interface import JobLost, Point, Source
from benchmarks.nccl.evaluator import NcclEvaluator
from benchmarks.nccl.programs import sweeps_over
from topology.errors import TunerError
from topology.placement import Shape
from tuner.export.publish import exported
from tuner.libraries.nccl.export import variables_of
from tuner.libraries.nccl.survey import GpuSite, asking_by_file
from tuner.library import Library, Runner
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.search.problem import Cell, Problem
from tuner.storage.records import Goal
from tuning_json.table import Rule


class NcclRunner(Runner):
    calls_are_cheap = False
    source = Source.MEASURED

    def __init__(self, library: Library, site: GpuSite, folder: Path) -> None:
        self.library, self.allocation = library, site.programs.allocation
        self._site, self._folder = site, folder
        ask = partial(asking_by_file, site.nccl, folder)
        self._evaluator = NcclEvaluator(site.programs, site.setup.sizes, ask=ask)

    def shares(self, collective: str, goal: Goal) -> Mapping[str, float]:
        return {"explore": 0.5, "confirm": 0.35, "verify": 0.15}

    def candidates(self, collective: str, cell: Cell, bench: Bench) -> Sequence[Candidate]:
        """Less those whose algorithm and protocol have failed with the library's own channels."""
        site = self._site
        channels, environment = site.channels.get(cell.shape), site.programs.environment
        offered = nccl.candidates(collective, site.nccl.flavour, cell.shape, channels, environment)
        return [
            candidate
            for candidate in offered
            if nccl.suits(candidate, cell.size_bytes)
            and (cell.shape, without_channels(candidate)) not in bench.failures
        ]

    def opening(self, problem: Problem) -> Sequence[Point]:
        """Each algorithm and protocol, with the library's own channels."""
        return [
            cell.point(candidate)
            for cell in problem.cells
            for candidate in problem.candidates(cell)
            if not candidate.get("channels")
        ]

    def baseline(self) -> closing[NcclEvaluator]:
        return closing(self._evaluator)

    def under(self, plan: Plan, folder: Path) -> NcclEvaluator:
        return self._evaluator.under(variables_of(self._site.setup, plan, folder))

    def idle_rules(self, plan: Plan) -> list[Rule]:
        """Asks the library what it does under the very file."""
        by_launch: dict[tuple[str, Shape], list[Rule]] = defaultdict(list)
        for rule in plan.rules:
            by_launch[rule.collective, Shape(rule.min_nodes, rule.ppn)].append(rule)
        idle = []
        with exported(self.library, plan, self._folder) as scratch:
            variables = variables_of(self._site.setup, plan, scratch)
            for (collective, shape), rules in by_launch.items():
                choices = self._choices(collective, shape, variables)
                for rule in rules:
                    ran = {c for size, c in choices.items() if rule.covers(collective, shape, size)}
                    if ran and without_channels(rule.candidate) not in ran:
                        idle.append(rule)
        return idle

    def _choices(
        self, collective: str, shape: Shape, variables: Mapping[str, str]
    ) -> dict[int, Candidate]:
        choices: dict[int, Candidate] = {}
        for sweep in set(sweeps_over(self._site.setup.sizes).values()):
            with suppress(JobLost):  # the trial meets the same failure, and records it
                _, trace = self._site.programs.trace(collective, shape, sweep, variables)
                if not trace.rows_read:
                    raise TunerError(
                        "the tuner plugin did not read the file; let the ranks see the run's "
                        "folder, and run the command again"
                    )
                choices |= trace.choices
        return choices
