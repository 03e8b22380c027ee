"""Where MPICH cannot tell communicators apart, rules hide each other or reach other calls."""

from tuner.libraries.mpich.export import trees_of
from tuner.plan import Plan
from tuner.storage.records import MpichSetup, Row, Setup
from tuning_json.mpich.graft import graft
from tuning_json.mpich.resolve import resolve, takes_effect
from tuning_json.table import Rule


def idle_rules(setup: Setup, mpich: MpichSetup, plan: Plan) -> list[Rule]:
    trees, version = trees_of(setup, mpich, Plan(plan.rules)), mpich.installed.version

    def is_followed(rule: Rule) -> bool:
        shape = next(filter(rule.covers_shape, setup.layouts))
        return any(
            takes_effect(trees, version, rule.candidate, shape, size_bytes, mpich.is_threaded)
            for size_bytes in (rule.max_bytes, rule.min_bytes)
        )

    return [rule for rule in plan.rules if not is_followed(rule)]


def reaches(mpich: MpichSetup, rule: Rule, row: Row) -> bool:
    """A rule for node leaders, say, reaches those of other layouts too."""
    version = mpich.installed.version
    call = (version, row.collective, row.shape, row.size_bytes, mpich.is_threaded)
    return rule.min_bytes <= row.size_bytes <= rule.max_bytes and (
        resolve(graft(mpich.base, [rule], version), *call) != resolve(mpich.base, *call)
    )
