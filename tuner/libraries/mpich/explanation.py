"""Why MPICH runs what it does for one call: the path through each layer, and a run's evidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from algorithms.candidate import Candidate, Delivery
from algorithms.compositions import is_selectors, parts_of
from algorithms.mpich.faults import SIZED_BY_EACH_RANK
from algorithms.mpich.terms import Version, format_version
from topology.errors import TunerError
from tuner.libraries.mpich.export import trees_of
from tuner.libraries.mpich.library import Mpich
from tuner.libraries.mpich.tuning_files import IntendedMpich, loadable
from tuner.mpi.evidence import Evidence, nearest_rows
from tuner.run import Run
from tuner.search.rules import bridged
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Call, Fact, Operation
from tuning_json.mpich.conditions import DEFINED_FOR
from tuning_json.mpich.leaves import kinds_of, known_faults, unmet_needs
from tuning_json.mpich.resolve import Selection, Step, deciding_step
from tuning_json.table import find_rule
from tuning_json.users_file import UsersFile


@dataclass(frozen=True)
class Explanation:
    version: Version
    steps: list[Step]
    origins: dict[Layer, str]  # where each layer's tree came from
    chosen: Step
    evidence: Evidence | None = None
    instead: Candidate | None = (
        None  # the selector's; the steps are then of the calls that it makes
    )

    @property
    def faults(self) -> list[str]:
        return [fault for step in self.steps for fault in _faults(step, self.version)]


def explain_file(file: UsersFile | None, target: IntendedMpich, call: Call) -> Explanation:
    """Follow a call through a file, if any, with the library's own trees at the other layers."""
    version = target.version
    origins = dict.fromkeys(Layer, "built in")
    if not file:
        steps = Selection.of(target.builtin(), version).follow(call)
        return Explanation(version, steps, origins, _main_step(steps, call))
    layer, text = loadable(file, version)
    origins[layer] = str(file.path)
    if target.library_path:
        steps = Selection.of(target.builtin().with_layer(layer, text), version).follow(call)
    else:
        by_node = layer is Layer.POSIX and call.shape.nodes > 1
        start = call.within_node(call.collective) if by_node else call
        steps = list(Selection({layer: text}, version, {}).steps_from(layer, start))
    steps = steps or [Step(layer, call, (), None)]
    own = [step for step in steps if step.layer is layer]
    chosen = own[0] if own and layer is not Layer.MPIR else _main_step(steps, call)
    return Explanation(version, steps, origins, chosen)


def explain_run(run: Run, call: Call) -> Explanation:
    """Follow a call as a job would run it that has the run's env.sh and coordinates."""
    if not isinstance(run.library, Mpich):
        raise TunerError(
            f"{run.folder} tuned {run.setup.environment['library']}, and this command is for "
            "MPICH; tuner export prints its file"
        )
    mpich, plan = run.library.mpi, run.plan_on(call.shape)
    trees, version = trees_of(run.setup, mpich, plan), mpich.installed.version
    where = (call.collective, call.shape, call.size_bytes)
    counts = run.setup.node_counts
    forcing = [pin.candidate for pin in plan.pins]
    selected = find_rule(plan.in_selector, *where) if call.operation is Operation.BUILT_IN else None
    instead = selected.candidate if selected and is_selectors(selected.candidate) else None
    if call.multi_threaded and not instead:
        selected = None
    forcing += [selected.candidate] if selected and not instead else []
    selection = Selection.of(trees, version, *forcing)
    steps = selection.follow(call)
    untuned = Selection.of(mpich.base, version).follow(call)

    route, rule = Delivery.DEFAULT, None
    if selected:
        route, rule = Delivery.PRELOAD, selected
    elif any(step.forced for step in steps):
        variations = [rule for rule in plan.rules if rule not in plan.parts]
        route, rule = Delivery.ENVIRONMENT, find_rule(bridged(variations, counts), *where)
    elif [step.leaf for step in steps] != [step.leaf for step in untuned]:
        route, rule = Delivery.FILE, find_rule(plan.in_files, *where)
    rows = nearest_rows(run, *where) if call.operation is Operation.BUILT_IN else ()
    origins = {
        layer: "built in" if trees.text(layer) == mpich.builtin.text(layer) else "exported"
        for layer in Layer
    }
    evidence = Evidence(route, rule, run.setup.source, run.result.verified, rows)
    chosen = _main_step(steps, call)
    if instead:
        parts = parts_of(instead, call.shape.ranks, call.size_bytes)
        inner = (
            replace(call, collective=name, size_bytes=size, in_place=False) for name, size in parts
        )
        steps = [step for each in inner for step in selection.follow(each)]
    return Explanation(version, steps, origins, chosen, evidence, instead)


def _main_step(steps: list[Step], call: Call) -> Step:
    return deciding_step(steps, call.collective) or steps[-1]


def _faults(step: Step, version: Version) -> Iterator[str]:
    collective = step.call.collective
    is_own_size = collective.removeprefix("i") in SIZED_BY_EACH_RANK
    for branch in step.path:
        subject = branch.condition.subject
        if branch.condition.fact and collective not in DEFINED_FOR.get(subject, (collective,)):
            yield f"MPICH aborts: {subject} is not defined for {collective}"
        elif is_own_size and branch.condition.fact is Fact.TOTAL_BYTES:
            yield f"the call can hang: its ranks need not agree on {subject}"
    if not step.leaf:
        if step.layer is Layer.MPIR:
            yield "MPICH aborts: no key matches this call"
        return
    name = step.leaf.name
    kind = kinds_of(step.layer, version)[name]
    if kind.collective != collective or kind.scope == "inter":
        yield f"MPICH aborts: {name} is not for this call"
    facts = step.call.facts(version)
    if not facts[Fact.BYTES] and not collective.endswith("barrier"):
        return
    for need in unmet_needs(kind, facts, version):
        yield f"{name} needs {need.description}: this call returns a wrong result or aborts"
    for fault in known_faults(kind, step.leaf, version):
        is_usual = fault.is_usual_if_ordered and step.call.operation is Operation.NON_COMMUTATIVE
        if not (fault.is_latent or fault.unless or is_usual):
            yield f"with {name} on MPICH {format_version(version)}, {fault.effect}"
