"""Putting MPICH's exported files on trial."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchmarks.evaluator import Evaluator, Point
from topology.files import scratch_folder
from topology.units import format_size
from tuner.bench import Bench
from tuner.export import export, trees_of
from tuner.plan import Plan
from tuner.prune import Note
from tuner.run import Row, Setup
from tuner.script import ENV_SCRIPT
from tuner.site import Site
from tuner.stats import is_slower
from tuner.verify import Trial, compare
from tuning_json.builtin import Trees
from tuning_json.mpich import graft
from tuning_json.resolve import resolve, takes_effect
from tuning_json.table import Rule

TRIAL_SHARE = 0.75  # of the time left; the rest is for trying again what pruning changes


def without_idle_rules(setup: Setup, plan: Plan) -> tuple[Plan, list[Note]]:
    """Rules can hide each other where MPICH cannot tell their communicators apart."""
    trees = trees_of(setup, Plan(plan.rules))
    idle = [rule for rule in plan.rules if not rule_takes_effect(setup, trees, rule)]
    return without_rules(plan, idle)


def without_rules(plan: Plan, idle: Sequence[Rule]) -> tuple[Plan, list[Note]]:
    notes = [
        (
            rule.collective,
            f"the rule for {format_size(rule.min_bytes)} to {format_size(rule.max_bytes)} "
            f"on {rule.min_nodes}x{rule.ppn} does not take effect.",
        )
        for rule in idle
    ]
    return replace(plan, rules=tuple(rule for rule in plan.rules if rule not in idle)), notes


def rule_takes_effect(setup: Setup, trees: Trees, rule: Rule) -> bool:
    mpich = setup.mpich
    assert mpich
    shape = next(filter(rule.covers_shape, setup.shapes))
    version, is_threaded = mpich.library.version, mpich.is_threaded
    return any(
        takes_effect(trees, version, rule.candidate, shape, size_bytes, is_threaded)
        for size_bytes in (rule.max_bytes, rule.min_bytes)
    )


def with_side_effects(setup: Setup, plan: Plan, trial: Trial) -> Trial:
    """A rule for node leaders, say, reaches those of other layouts too."""
    mpich = setup.mpich
    assert mpich
    version, is_threaded = mpich.library.version, mpich.is_threaded

    def reaches(rule: Rule, row: Row) -> bool:
        call = (version, row.collective, row.shape, row.size_bytes, is_threaded)
        return rule.min_bytes <= row.size_bytes <= rule.max_bytes and (
            resolve(graft(mpich.base, [rule], version), *call) != resolve(mpich.base, *call)
        )

    slower = [row for row in trial.rows if row.route == "default" and is_slower(row.speedup)]
    causes = {row: [rule for rule in plan.rules if reaches(rule, row)] for row in slower}
    return replace(trial, side_effects={row: rules for row, rules in causes.items() if rules})


def trials(
    site: Site, setup: Setup, folder: Path, bench: Bench, stage: str, until_s: float
) -> Callable[[Plan, Sequence[Point]], Trial]:
    """Each trial launches the very files that an export of its plan consists of."""
    numbers = count(1)

    def put_on_trial(plan: Plan, points: Sequence[Point]) -> Trial:
        end_s = bench.spent_s + TRIAL_SHARE * (until_s - bench.spent_s)
        with scratch_folder(folder) as scratch:
            export(setup, plan, scratch)
            tuned = site.evaluator(folder, scratch / ENV_SCRIPT)
            trial = compare(bench, tuned, plan, points, f"{stage}.{next(numbers)}", end_s)
        return with_side_effects(setup, plan, trial)

    return put_on_trial


@contextmanager
def baseline_evaluator(site: Site, setup: Setup, folder: Path) -> Iterator[Evaluator]:
    """Under the user's --base if there is one, and otherwise with nothing set."""
    assert setup.mpich
    with scratch_folder(folder) as scratch:
        has_base = setup.mpich.base != setup.mpich.builtin
        if has_base:
            export(setup, Plan(), scratch)
        with closing(
            site.evaluator(folder, scratch / ENV_SCRIPT if has_base else None)
        ) as baseline:
            yield baseline
