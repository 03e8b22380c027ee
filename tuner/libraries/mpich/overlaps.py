"""Putting MPICH's exported files on trial."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.evaluators.interface import Evaluator
from topology.files import scratch_folder
from tuner.cluster.site import Site
from tuner.libraries.mpich.export import export, trees_of
from tuner.libraries.mpich.script import ENV_SCRIPT
from tuner.plan import Plan
from tuner.run import Row, Setup
from tuner.search.bench import Bench
from tuner.validation.prune import Note, without_rules
from tuner.validation.statistics import is_slower
from tuner.validation.verify import PutOnTrial, Trial, trials_under
from tuning_json.mpich.builtin import Trees
from tuning_json.mpich.graft import graft
from tuning_json.mpich.resolve import resolve, takes_effect
from tuning_json.table import Rule


def without_idle_rules(setup: Setup, plan: Plan) -> tuple[Plan, list[Note]]:
    """Rules can hide each other where MPICH cannot tell their communicators apart."""
    trees = trees_of(setup, Plan(plan.rules))
    idle = [rule for rule in plan.rules if not rule_takes_effect(setup, trees, rule)]
    return without_rules(plan, idle)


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
) -> PutOnTrial:
    """Each trial launches the very files that an export of its plan consists of."""

    @contextmanager
    def exported(plan: Plan) -> Iterator[Evaluator]:
        with scratch_folder(folder) as scratch:
            export(setup, plan, scratch)
            yield site.evaluator(folder, scratch / ENV_SCRIPT)

    put_on_trial = trials_under(exported, bench, stage, until_s)
    return lambda plan, points: with_side_effects(setup, plan, put_on_trial(plan, points))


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
