"""The search as optuna sees it: its studies, the other samplers and the journal file."""

import math
import statistics
from dataclasses import replace

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Source
from benchmarks.evaluators.model import ModelEvaluator
from tests.tuner.search.test_explore import (
    BASELINE,
    CANDIDATES,
    CELLS,
    PROBLEM,
    RING,
    TREES,
    Machine,
    in_files,
    true_us,
)
from topology.errors import TunerError
from tuner.clock import Clock
from tuner.report.evidence import Effect, effects
from tuner.request import SAMPLERS
from tuner.search.batches import Request, best_batch
from tuner.search.bench import Bench
from tuner.search.explore import explore
from tuner.search.journal import write_journal
from tuner.search.model_sampler import ModelSampler
from tuner.search.problem import Cell
from tuner.search.state import SearchState
from tuner.search.studies import ConditionalSpace
from tuner.storage.store import Store

SMALL = replace(PROBLEM, cells=CELLS[1:2])


@pytest.fixture
def studies(monkeypatch):
    created, create = [], optuna.create_study

    def recording(**options):
        created.append(create(**options))
        return created[-1]

    monkeypatch.setattr(optuna, "create_study", recording)
    return created


def candidate_of(trial):
    params = {name.partition(".")[2]: value for name, value in trial.params.items() if "." in name}
    return Candidate.of("bcast", trial.params["algorithm"], **params)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_timing_is_a_step_of_a_trial_with_its_real_time(sampler, studies, capfd):
    machine, problem = Machine(noise=0, broken=[RING]), replace(SMALL, sampler=sampler)
    assert explore(problem, machine.bench(), math.inf)[CELLS[1]][0].samples
    (study,) = studies
    assert set(map(candidate_of, study.trials)) == {point.candidate for point in machine.asked}
    assert set(map(candidate_of, study.get_trials(states=[TrialState.FAIL]))) == {RING}
    for trial in study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]):
        assert {*trial.intermediate_values.values()} == {
            true_us(CELLS[1].point(candidate_of(trial)))
        }
    assert capfd.readouterr() == ("", "")


def test_racing_ends_a_clear_loser_after_one_step_and_lets_a_rival_finish(studies):
    explore(replace(SMALL, sampler="random"), Machine(noise=0).bench(), math.inf)
    trials = studies[0].trials
    best = min(trials, key=lambda trial: trial.intermediate_values[0])
    later = [list(trial.intermediate_values.values()) for trial in trials[best.number :]]
    assert {len(steps) for steps in later if steps[0] > 1.5 * best.value} == {1}
    assert {len(steps) for steps in later if steps[0] < 1.2 * best.value} == {3}


def test_our_sampler_chooses_for_any_study_that_asks():
    state = SearchState(replace(SMALL, predict_us=true_us), Machine().bench(), math.inf)
    study = optuna.create_study(sampler=ModelSampler(state), study_name=repr(CELLS[1]))
    chosen = ConditionalSpace(CANDIDATES).suggest(study.ask(), "bcast")
    assert chosen == min(CANDIDATES, key=lambda candidate: true_us(CELLS[1].point(candidate)))


def test_one_of_optunas_samplers_serves_cells_with_different_candidates():
    def offered(cell):
        return in_files(BASELINE, *(TREES[:7] if cell == CELLS[0] else [RING, *TREES[4:]]))(cell)

    machine, sampler = Machine(), optuna.samplers.TPESampler(seed=0)
    problem = replace(PROBLEM, cells=CELLS[:2], candidates=offered, sampler=sampler)
    explore(replace(problem, pruner=optuna.pruners.MedianPruner()), machine.bench(), math.inf)
    assert len({point.candidate for point in machine.asked}) > 8
    assert all(p.candidate in offered(Cell(p.shape, p.size_bytes)) for p in machine.asked)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_any_sampler_can_search_predictions(sampler):
    bench = Bench(ModelEvaluator(true_us), Store(), Clock())
    ranked = explore(replace(SMALL, sampler=sampler), bench, math.inf)[CELLS[1]]
    assert CELLS[1].point(ranked[0].candidate) == min(bench.samples(), key=true_us)
    assert len(bench.samples()) > 8


def test_a_resumed_tpe_learns_from_the_store():
    families = {name: [Candidate.of("bcast", name, x=x) for x in range(20)] for name in "abcd"}

    def times(point):
        return 1e5 if point.candidate.algorithm == "c" else 2e5

    everything = [BASELINE, *(c for family in families.values() for c in family)]
    earlier = [BASELINE, *(c for family in families.values() for c in family[:4])]
    store, machine = Store(), Machine(times=times)
    Machine(times=times).bench(store).measure({CELLS[1].point(c): 1 for c in earlier})
    bench = machine.bench(store)
    problem = replace(SMALL, candidates=in_files(*everything), sampler="tpe")
    explore(problem, bench, 3)
    tried = [point.candidate for point in machine.asked]
    assert statistics.fmean(candidate.algorithm == "c" for candidate in tried) > 0.6


def test_a_short_search_times_the_favourites_of_the_largest_size():
    def times(point):
        slower = 1 + CANDIDATES.index(point.candidate) / 50
        return slower * (300_000 if point.size_bytes == CELLS[-1].size_bytes else 20_000)

    for seed in range(4):
        bench = Machine(seed, times=times, noise=0.1).bench()
        ranked = explore(replace(PROBLEM, predict_us=times), bench, 5)[CELLS[-1]]
        assert {BASELINE, RING} <= {estimate.candidate for estimate in ranked if estimate.samples}


def test_a_promising_launch_starts_while_there_is_time_for_it():
    cell = CELLS[0]
    anywhere = [Request(cell, i, None, 1, gain=0.002, cost_s=0.05) for i in range(20)]
    elsewhere = Request(cell, 20, "b", 1, gain=1.0, cost_s=30)
    running = cell.shape, "a"
    assert best_batch([*anywhere, elsewhere], running, 4, 1, left_s=40)[0] == elsewhere
    assert elsewhere not in best_batch([*anywhere, elsewhere], running, 4, 1, left_s=33)


def test_optuna_opens_the_journal_and_no_file_is_overwritten(tmp_path):
    bench, path = Machine(noise=0, broken=[RING]).bench(), tmp_path / "study.log"
    bench.measure({cell.point(c): 2 for cell in CELLS[:2] for c in CANDIDATES})
    names = write_journal(bench.store, Source.MEASURED, path)
    assert names == ["bcast 16x1 8 B", "bcast 16x1 1024 B"]
    storage = JournalStorage(JournalFileBackend(str(path)))
    for name, cell in zip(names, CELLS, strict=False):
        study = optuna.load_study(study_name=name, storage=storage)
        assert list(map(candidate_of, study.trials)) == CANDIDATES
        assert study.best_value == min(true_us(cell.point(c)) for c in CANDIDATES)
        (failed,) = study.get_trials(states=[TrialState.FAIL])
        assert failed.user_attrs["failure"] == "wrong result: invented"
    before = path.read_bytes()
    with pytest.raises(TunerError, match="exists"):
        write_journal(bench.store, Source.MEASURED, path)
    assert path.read_bytes() == before


def test_a_parameter_matters_by_what_it_alone_changes():
    times_us = {
        cell.point(Candidate.of("bcast", "tree", k=k, kind=kind)): cell.size_bytes * k
        for cell in CELLS[:2]
        for k in (2, 8)
        for kind in "ab"
    } | {CELLS[0].point(RING): 32}
    assert effects(times_us) == {
        "bcast": [Effect("k", 4, 4, 4), Effect("algorithm", 2, 2, 1), Effect("kind", 1, 1, 4)]
    }
