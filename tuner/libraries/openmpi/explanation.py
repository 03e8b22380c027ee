"""Why Open MPI runs what it does for one call: each component's rule, and a run's evidence."""

from dataclasses import dataclass, replace

from algorithms.candidate import Candidate, Delivery
from algorithms.compositions import parts_of
from algorithms.openmpi.catalog import TUNED
from topology.errors import TunerError
from topology.placement import Shape
from tuner.libraries.openmpi.export import files_of
from tuner.libraries.openmpi.library import OpenMpi
from tuner.libraries.openmpi.survey import loaded
from tuner.mpi.evidence import Evidence, nearest_rows
from tuner.run import Run
from tuning_json.mpich.calls import Operation
from tuning_json.openmpi.resolve import Files, Step, faults_in, follow
from tuning_json.table import find_rule
from tuning_json.users_file import UsersFile

Where = tuple[str, Shape, int]  # the collective, its communicator and a block's bytes


@dataclass(frozen=True)
class Explanation:
    steps: list[Step]
    chosen: Candidate
    faults: list[str]
    evidence: Evidence | None = None


def explain(source: Run | UsersFile, where: Where, operation: Operation) -> Explanation | None:
    """Explain a call, or return None if the source is not Open MPI's.

    A lone file is read as Open MPI 5.0 reads it, with HAN on.
    """
    if isinstance(source, UsersFile):
        if not source.component:
            return None
        return _under({source.component: loaded(source)}, True, where, operation)
    if not isinstance(source.library, OpenMpi):
        return None
    openmpi, plan = source.library.mpi, source.result.plan
    has_han, is_built_in = openmpi.installed.han_outranks_tuned, operation is Operation.BUILT_IN
    files = files_of(source.setup, openmpi, plan)
    explanation = _under(files, has_han, where, operation)
    before = _under(openmpi.base.files, has_han, where, operation)
    is_same = [s.candidate for s in before.steps] == [s.candidate for s in explanation.steps]
    rule = find_rule(plan.in_files, *where)
    # A rule for every size can name what the default runs at this one.
    is_ruled = not is_same or (rule and rule.is_for_every_size)
    route = Delivery.FILE if is_ruled else Delivery.DEFAULT
    if is_built_in and (selected := find_rule(plan.in_selector, *where)):
        route, rule = Delivery.PRELOAD, selected
        _, shape, size_bytes = where
        parts = parts_of(selected.candidate, shape.ranks, size_bytes)
        steps = [
            step for name, size in parts for step in follow(files, has_han, (name, shape, size))
        ]
        explanation = Explanation(steps, selected.candidate, [])
    rows = nearest_rows(source, *where) if is_built_in else ()
    evidence = Evidence(route, rule, source.setup.source, source.result.verified, rows)
    return replace(explanation, evidence=evidence)


def _under(files: Files, has_han: bool, where: Where, operation: Operation) -> Explanation:
    collective, shape, _ = where
    if collective not in TUNED:
        raise TunerError(f"--coll: Open MPI has no rules for {collective}")
    is_commutative = operation is not Operation.NON_COMMUTATIVE
    steps = follow(files, has_han, where, is_commutative)
    own = [step.runs for step in steps if step.candidate.collective == collective]
    return Explanation(steps, own[-1], list(faults_in(steps, shape.ranks, is_commutative)))
