"""The whole pipeline on simulated time: MPICH's facts, and a cluster that the test describes."""

import math
import random
from dataclasses import dataclass, field, replace

from optuna.samplers import RandomSampler

from algorithms.mpich.cvars import startup_cvars
from benchmarks.conformance.driver import FailedCase
from benchmarks.evaluators.interface import Failure, Sample, Source, by_launch
from benchmarks.launch import deadline
from benchmarks.launch.deadline import TimeUp
from tests.topology.shapes import shuffled
from topology.example import EXAMPLE_NETWORK, example_dragonfly
from topology.model import Link
from tuner.clock import Clock
from tuner.cluster.site import Site
from tuner.libraries.mpich.library import Mpich
from tuner.pipeline.audit import audit_into_folder
from tuner.pipeline.audit_request import audit_request
from tuner.pipeline.rig import with_compositions
from tuner.pipeline.tune import tune_into_folder
from tuner.storage.records import SETUP
from tuner.workload.scope import search_request

SLOWDOWN = 1000  # of a call's time over the model's, as on the emulator
_OPTIONS = dict.fromkeys(
    ("ppn", "base", "hosts", "launcher", "profile", "topology", "thread_level")
)
_OPTIONS |= {
    "no_pin": False,
    "assume_commutative": False,
    "selector": False,
    "calls": (),
    "seed": 0,
}


def thin_global_links():
    """Return a network on which topology trees win."""
    links = (*EXAMPLE_NETWORK.links[:3], Link(30, 500))
    return replace(shuffled(example_dragonfly(16)), network=replace(EXAMPLE_NETWORK, links=links))


class OnlyRings(RandomSampler):
    def sample_independent(self, study, trial, param_name, param_distribution):
        return "ring"


@dataclass
class Cluster:
    """Calls take what the model says, times `factor`, with some noise."""

    start_s: float = 2.0
    factor: object = lambda point: 1.0  # infinite for a call that hangs, and 0 for a wrong one
    start_hangs: object = lambda number: False
    wrong_under: object = lambda plan, case: False
    case_s: float = 0.004
    allocation: object = None
    shares_launches: bool = False  # as real ranks do in an audit, where any launch times anything
    now_s: float = 0.0
    launches: list = field(default_factory=list)  # the plan of each, or None for forced candidates
    timed: list = field(default_factory=list)

    def __post_init__(self):
        self.random, self.plans = random.Random(0), {}

    def search(self, folder, coll, nodes, budget, sizes="8,2k,64k", request=None, **options):
        self.began_s, clock = self.now_s, Clock(self._read_the_time)
        given = {"coll": coll, "nodes": nodes, "sizes": sizes, "budget": str(budget), "out": folder}
        with search_request(**_OPTIONS | given | options) as asked, clock.running(asked.budget_s):
            return tune_into_folder(self._library(folder), replace(asked, **request or {}), clock)

    def audit(self, folder, exports=False, **options):
        """Return the audit, and the run of its export if it makes one."""
        self.began_s, clock = self.now_s, Clock(self._read_the_time)
        self.shares_launches = True
        given = {"out": folder, "no_selector": False, "min_speedup": None, "budget": "60"}
        given |= {"coll": None, "nodes": "12", "sizes": None}
        with (
            audit_request(**_OPTIONS | given | options) as asked,
            clock.running(asked.search.budget_s),
        ):
            asked = replace(asked, exports=exports)
            return audit_into_folder(self._library(folder), asked.search, asked, clock)

    def _library(self, folder):
        cluster = self

        class Simulated(Mpich):
            @classmethod
            def survey(cls, request, open_store):
                machine = replace(request.machine, backend="model")
                modelled = replace(request, machine=machine, out=folder.with_name("survey"))
                library, site = Mpich.survey(modelled, lambda: _AsMeasured(open_store()))
                setup = replace(library.setup, source=Source.MEASURED)
                cluster.predict_us = with_compositions(library.predictor(library.setup))
                facts = {**vars(site), "source": Source.MEASURED, "allocation": cluster.allocation}
                return cls(setup, library.mpi), _site_of(cluster)(**facts)

            def export(self, plan, folder):
                cluster.plans[folder] = plan
                return super().export(plan, folder)

        return Simulated

    @property
    def took_s(self):
        return self.now_s - self.began_s

    def _read_the_time(self):
        self.now_s += 0.001  # which stands for the thinking between two readings
        return self.now_s

    def wait(self, seconds):
        """Let time pass as a launch does, which the clock may cut short."""
        self.now_s += (allowed_s := deadline.limited(seconds))
        if allowed_s < seconds:
            raise TimeUp("the time ran out while waiting for mpiexec")

    def start(self, plan):
        self.launches.append(plan)
        self.wait(1e6 if self.start_hangs(len(self.launches)) else self.start_s)


class _AsMeasured:
    """A store that shows a model's survey its own setup, and keeps it as a measured one."""

    def __init__(self, store):
        self.store = store

    def last(self, kind):
        found = self.store.last(kind)
        return replace(found, source=Source.PREDICTED) if found and kind is SETUP else found

    def add(self, kind, value):
        self.store.add(kind, replace(value, source=Source.MEASURED) if kind is SETUP else value)


def _site_of(cluster):
    class SimulatedSite(Site):
        def evaluator(self, folder=None, script=None, route_of=None):
            return _Evaluator(cluster, script and cluster.plans[script.parent])

        def first_fault(self, shape, folder, script, cases, running=None):
            plan = cluster.plans[script.parent]
            if running and running.running:
                running.close()
            else:
                cluster.start(plan)
            for case in cases:
                cluster.wait(cluster.case_s)
                if cluster.wrong_under(plan, case):
                    return FailedCase(case, "wrong result", "as the test wishes")
            return None

    return SimulatedSite


class _Evaluator:
    source = Source.MEASURED

    def __init__(self, cluster, plan):
        self.cluster, self.plan, self.running = cluster, plan, None

    def launch_key(self, point):
        if self.cluster.shares_launches:
            return None
        if point.candidate.algorithm == "levels":
            return point.job_shape, "levels"
        startup = startup_cvars(point.candidate)
        return (point.job_shape, *startup.items()) if startup else None

    def close(self):
        self.running = None

    def measure(self, points):
        for batch in by_launch(self, points, self.running):
            shape, key = batch[0].job_shape, next(filter(None, map(self.launch_key, batch)), None)
            if not self.running or self.running[0] != shape or key not in (None, self.running):
                self.cluster.start(self.plan)
                self.running = key or (shape,)
            yield from self._measure(batch)

    def _measure(self, points):
        cluster = self.cluster
        for point in points:
            runs = (
                point
                if self.plan is None or not point.candidate.is_default
                else replace(point, candidate=self.plan.choice_at(point)[1])
            )
            cluster.timed.append(runs)
            time_us = cluster.predict_us(
                replace(runs, job=None, is_elsewhere=False)
            ) * cluster.factor(runs)
            try:
                cluster.wait(0.01 + time_us * 1e-6 * SLOWDOWN)
            except TimeUp:
                if point.candidate.is_default:
                    raise
                self.close()
                time_us = 0
            if time_us:
                luck = math.exp(cluster.random.gauss(0, 0.02))
                yield Sample(point, time_us * luck, str(len(cluster.launches)))
            else:
                yield Failure(point, "hang", "as the test wishes")
