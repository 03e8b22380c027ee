import pytest

from tests.tuner.report.stored import (
    DEFAULT,
    LUCKY,
    RIVAL,
    TREE,
    failure,
    sample,
    stored_run,
)
from tuner.report import evidence
from tuner.report.summary import failures_of
from tuner.storage.records import EXPLORE, Stage


def runners_up_by_size(run):
    medians_us = evidence.medians_by_stage(evidence.samples_of(run))
    found = evidence.runners_up(run, medians_us, failures_of(run))
    return {row.size_bytes: rival for row, rival in found.items()}


def test_a_runner_up_from_fresh_launches_goes_before_one_that_was_only_explored(tmp_path):
    found = runners_up_by_size(stored_run(tmp_path))
    assert {size: rival.candidate for size, rival in found.items()} == {
        8: RIVAL,
        1024: LUCKY,
        65536: TREE,
    }
    assert found[1024].interval is None
    # One launch was three times slower for all, which a ratio within it does not see.
    assert (found[8].interval.low, found[8].interval.high) == pytest.approx((1.5, 1.5))


def test_neither_a_failed_candidate_nor_the_export_is_a_runner_up(tmp_path):
    extra = [
        (EXPLORE, failure(LUCKY, "it crashed")),
        (Stage("verify"), sample(DEFAULT, 1024)),
        (Stage("verify", under_export=True), sample(DEFAULT, 1024, luck=0.1)),
    ]
    assert runners_up_by_size(stored_run(tmp_path, extra=extra))[1024].candidate == RIVAL


def test_progress_climbs_from_the_default_to_the_best_candidate(tmp_path):
    run = stored_run(tmp_path)
    samples = evidence.samples_of(run)
    curve = dict(evidence.progress(run, samples)["bcast"])
    assert [curve[at_s] for at_s in (3, 4, 6, 9, 12)] == pytest.approx(
        [1, 1.5 ** (1 / 3), 1.5, 1.8, 2]
    )
    assert evidence.fresh_launch_spans_s(samples) == [(12, 18)]


def test_progress_counts_sizes_at_which_the_search_never_timed_the_default(tmp_path):
    run = stored_run(tmp_path)
    rivals = [t for t in evidence.samples_of(run) if not t.sample.point.candidate.is_default]
    assert evidence.progress(run, rivals)["bcast"][-1][1] == pytest.approx(2)
