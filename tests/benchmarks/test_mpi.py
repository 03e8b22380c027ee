import os
import shlex
import signal
from contextlib import closing
from dataclasses import replace

import pytest

from algorithms.candidate import Candidate
from benchmarks.conformance.cases import Case
from benchmarks.evaluators.interface import Failure, Point, Sample
from benchmarks.launch.launchers import CustomLauncher
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from benchmarks.worker.conformance.data import PLAIN
from tests.programs import HERE
from tests.safety.support import tree
from tests.support import is_running, ranks_under, wait_for
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cluster.site import open_site
from tuner.request import Machine

SHAPE = Shape(3)
DEFAULT = Candidate("allreduce")
RING = Candidate("allreduce", "ring")
RECEXCH = Candidate.of("allreduce", "recexch", k=3, single_phase_recv=0)
MULTIPLYING = Candidate.of("allreduce", "recursive_multiplying", k=2)


@pytest.fixture(scope="module")
def site():
    return open_site(Machine("emulated"), [SHAPE])


@pytest.fixture
def evaluator(site):
    with closing(site.evaluator()) as evaluator:
        yield evaluator


def at(*candidates, size_bytes=4096, root=0):
    return [Point(SHAPE, candidate, size_bytes, root) for candidate in candidates]


def test_only_a_new_tree_type_costs_a_launch(evaluator):
    kary, wave = (tree("allreduce", "tree", kind) for kind in ("kary", "topology_wave"))
    others = map(Candidate, ("bcast", "reduce", "ireduce"))
    points = at(kary, wave, DEFAULT, RING, kary.with_params(k=3)) + at(*others, root=2)
    outcomes = list(evaluator.measure(points))
    assert all(isinstance(outcome, Sample) for outcome in outcomes)
    assert {outcome.point for outcome in outcomes} == set(points)
    in_first = {o.point.candidate for o in outcomes if o.launch == outcomes[0].launch}
    assert len({outcome.launch for outcome in outcomes}) == 2
    assert (wave in in_first) != (kary in in_first)


def test_a_switch_takes_effect(evaluator, site):
    """A chunked tree waits for every chunk's round trip, so the network bounds it from below."""
    chunked = tree("allreduce", "tree", "kary", chunk_size=64)
    times_us = {o.point.candidate: o.time_us for o in evaluator.measure(at(DEFAULT, chunked))}
    assert times_us[chunked] > 64 * 2 * site.network.links[1].latency_us


def test_wrong_hung_and_crashing_candidates_are_values(site, library, monkeypatch):
    faults = shared_library([HERE / "faulty.c"], library.program("mpicc"))
    for name, value in preloading(faults).items():
        monkeypatch.setenv(name, value)
    with closing(site.evaluator()) as evaluator:
        evaluator.patience_s = 3
        outcomes = list(evaluator.measure(at(RING, DEFAULT, RECEXCH, MULTIPLYING, RING, DEFAULT)))
    failures = [(o.point.candidate, o.kind) for o in outcomes if isinstance(o, Failure)]
    assert failures == [(RING, "wrong result"), (RECEXCH, "hang"), (MULTIPLYING, "crash")]
    assert {o.point.candidate for o in outcomes if isinstance(o, Sample)} == {DEFAULT}
    assert isinstance(outcomes[-1], Sample)
    assert not ranks_under(os.getpid())


def test_results_can_be_checked_in_the_launch_that_timed(site, library, tmp_path):
    faults = shared_library([HERE / "faulty.c"], library.program("mpicc"))
    (clean := tmp_path / "clean.sh").touch()
    (faulty := tmp_path / "faulty.sh").write_text(
        f"export LD_PRELOAD={faults}:$LD_PRELOAD MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=ring"
    )
    cases = [Case(name, PLAIN, 9, "reversed") for name in ("bcast", "allreduce")]
    with closing(site.evaluator(tmp_path, faulty)) as evaluator:
        assert isinstance(next(evaluator.measure(at(Candidate("bcast")))), Sample)
        fault = site.first_fault(SHAPE, tmp_path, clean, cases, evaluator)
        assert (fault.case, fault.kind, fault.reason) == (cases[1], "wrong result", "on 1 rank")
        assert not ranks_under(os.getpid())


def test_a_rank_killed_from_outside_blames_no_candidate(evaluator):
    [before, *_] = evaluator.measure(at(RING))
    ranks = ranks_under(os.getpid())
    assert len(ranks) == SHAPE.ranks
    os.kill(ranks[-1], signal.SIGKILL)
    [after, *_] = evaluator.measure(at(RING))
    assert isinstance(after, Sample)
    assert after.launch != before.launch
    wait_for(lambda: not any(map(is_running, ranks)))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("env", "a world of 1 instead of 3"),
        ("sh -c 'echo no such queue; exit 3'", "did not start the ranks: no such queue"),
        ("mpiexec -n {rank}", "did you mean 'ranks'"),
        ("/no/such/launcher -n {ranks}", "cannot start the launcher /no/such/launcher"),
    ],
)
def test_a_launcher_that_forms_no_world_is_named(site, template, message):
    broken = replace(site, launcher=CustomLauncher(template))
    with closing(broken.evaluator()) as evaluator, pytest.raises(TunerError, match=message):
        list(evaluator.measure(at(DEFAULT)))


def test_ranks_on_the_wrong_hosts_are_refused(site, library):
    here = os.uname().nodename
    words = f"{library.program('mpiexec')} -launcher fork -iface lo -n {{ranks}}"
    misplaced = replace(site, launcher=CustomLauncher(words), hosts=(here, "second", "third"))
    with (
        closing(misplaced.evaluator()) as evaluator,
        pytest.raises(TunerError, match="1 machine instead of 3"),
    ):
        evaluator.traffic(SHAPE)


def test_ranks_in_another_order_than_the_hosts_are_refused(site):
    naming = """sh -c 'SLURMD_NODENAME=n$PMI_RANK exec "$@"' -"""
    words = shlex.join(site.launcher.command(SHAPE, ()))
    named = replace(site, launcher=CustomLauncher(f"{words} {naming}"), hosts=("n0", "n2", "n1"))
    with closing(named.evaluator()) as evaluator, pytest.raises(TunerError, match="instead of n2"):
        evaluator.traffic(SHAPE)
