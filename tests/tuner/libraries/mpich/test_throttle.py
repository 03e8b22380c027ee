"""Alltoall's throttle, which one value of a CVAR sets for all sizes."""

import pytest

from algorithms.candidate import Candidate
from tests.safety.support import rule
from tests.tuner.runs import exported_run, variables_after
from tests.tuner.simulated import Cluster
from topology.placement import Shape
from tuner.plan import Plan

SCATTERED = Candidate("alltoall", "scattered")
THROTTLED = SCATTERED.with_params(throttle=4)
MEDIUM, LARGE = 2048, 1 << 17  # the default scatters the first, but not the second


def chosen(folder, medium_factor, large_factor):
    """Return the throttle of each size's rule, where a throttle of 4 changes the times so."""

    def factor(point):
        if point.candidate == THROTTLED:
            return medium_factor if point.size_bytes < 32768 else large_factor
        return 1 if point.candidate in (SCATTERED, Candidate("alltoall")) else 3

    run = Cluster(factor=factor).search(folder / "run", "alltoall", "8", 300, f"{MEDIUM},{LARGE}")
    choices = (run.result.plan.choice("alltoall", Shape(8), size)[1] for size in (MEDIUM, LARGE))
    return [choice.get("throttle") for choice in choices]


@pytest.mark.parametrize(
    ("medium_factor", "large_factor", "throttles"),
    [(2, 2, [None, None]), (0.5, 0.2, [4, 4]), (1.5, 0.2, [None, None])],
    ids=["slower", "faster", "slower where the default scatters"],
)
def test_a_throttle_must_suit_every_size_that_it_reaches(
    medium_factor, large_factor, throttles, tmp_path
):
    assert chosen(tmp_path, medium_factor, large_factor) == throttles


def test_the_export_sets_it_and_says_how_far_it_reaches(library, tmp_path):
    run = exported_run(library, Shape(5), Plan((rule(THROTTLED, Shape(5), 8, 1 << 20),)), tmp_path)
    assert variables_after(tmp_path / "env.sh")["MPIR_CVAR_ALLTOALL_THROTTLE"] == "4"
    assert any("alltoallv" in remark for remark in run.library.remarks(run.result))
