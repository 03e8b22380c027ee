"""What each phase of a search needs, and what is left out where time is short."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from topology.placement import Shape
from topology.units import counted
from tuner.library import Runner
from tuner.plan import Note, Plan
from tuner.search.budget import START_AND_END, Allowance, Phase
from tuner.storage.records import Goal
from tuner.workload.weights import collective_efforts
from tuning_json.table import Rule

VERIFY = ("export", "verify")
_LAUNCHES_TO_VERIFY = 4  # on each layout: two pairs
_FIXED_PART = 0.3  # of a launch's time, which fewer ranks do not shorten
_CONFORMANCE_SHARE, _MOST_CONFORMANCE_SHARE, _USUAL_CONFORMANCE_S = 0.2, 0.4, 5.0


def allowances(
    runner: Runner, goal: Goal, batches: Sequence[Sequence[str]]
) -> dict[Phase, Allowance]:
    """The collectives of a batch are confirmed together, and all are verified together."""
    shapes = runner.library.setup.shapes
    searched = sum(_launches(shapes, shapes))
    # The file rules beneath the selector's take a conformance launch of their own.
    verifying = _all_launches_to_verify(runner) + searched * goal.policy.selector
    # A region is verified too, at about half as many sizes.
    more_to_verify = {"verify": (1 + len(_layouts(runner)) / len(shapes)) / 2}
    efforts = collective_efforts(goal.weights, [name for batch in batches for name in batch])
    shares: dict[Phase, float] = {}
    launches: dict[Phase, float] = {}
    for batch in batches:
        for collective in batch:
            for step, share in runner.shares(collective, goal).items():
                # A search of one layout goes on in the launch that is running.
                phase, needed = {
                    "explore": ((collective, step), searched * (len(shapes) > 1)),
                    "confirm": ((",".join(batch), step), searched),
                    "verify": (VERIFY, verifying),
                }.get(step, ((collective, step), 0.0))
                weight = efforts[collective] * more_to_verify.get(step, 1)
                shares[phase] = shares.get(phase, 0.0) + share * weight
                launches[phase] = needed
    return {phase: Allowance(launches[phase], share) for phase, share in shares.items()}


def affordable_layouts(runner: Runner, launch_s: float, left_s: float) -> list[Shape]:
    """As many as there is time to verify: the searched ones first, from the largest."""
    shapes = runner.library.setup.shapes
    layouts = sorted(_layouts(runner), key=lambda shape: (shape not in shapes, -shape.ranks))
    each_s = _launches_to_verify(runner) * launch_s
    totals = accumulate(each_s * n for n in _launches(layouts, shapes))
    return layouts[: max(1, sum(total_s <= max(0.0, left_s) for total_s in totals))]


def conformance_s(runner: Runner, launch_s: float, left_s: float) -> float:
    """What the conformance pass's calls may take of the time that is left to verify."""
    for_calls_s = max(0.0, left_s - START_AND_END * launch_s * _all_launches_to_verify(runner))
    usual_s = max(_USUAL_CONFORMANCE_S, _CONFORMANCE_SHARE * for_calls_s)
    return min(usual_s, _MOST_CONFORMANCE_SHARE * for_calls_s)


def within(
    plan: Plan, layouts: Collection[Shape], collectives: Collection[str]
) -> tuple[Plan, list[Note]]:
    """Without these collectives' rules for other layouts."""

    def is_kept(rule: Rule) -> bool:
        return rule.collective not in collectives or any(map(rule.covers_shape, layouts))

    lost = dict.fromkeys(r.layouts for r in (*plan.rules, *plan.selector_rules) if not is_kept(r))
    if not lost:
        return plan, []
    rules, selected = (tuple(filter(is_kept, each)) for each in (plan.rules, plan.selector_rules))
    text = f"there was no time to verify {counted(len(lost), 'layout')}: {', '.join(lost)}."
    return replace(plan, rules=rules, selector_rules=selected), [("export", text)]


def _all_launches_to_verify(runner: Runner) -> float:
    shapes = runner.library.setup.shapes
    return _launches_to_verify(runner) * sum(_launches(_layouts(runner), shapes))


def _launches_to_verify(runner: Runner) -> int:
    return runner.conformance_launches + _LAUNCHES_TO_VERIFY


def _layouts(runner: Runner) -> Sequence[Shape]:
    setup = runner.library.setup
    return setup.layouts if runner.library.interpolates else setup.shapes


def _launches(layouts: Iterable[Shape], searched: Iterable[Shape]) -> list[float]:
    """What it takes to start each, as a share of what the largest takes."""
    most = max(shape.ranks for shape in searched)
    return [_FIXED_PART + (1 - _FIXED_PART) * shape.ranks / most for shape in layouts]
