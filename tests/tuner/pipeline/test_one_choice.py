"""Gather, scatter and alltoallv, for which a file makes one choice at every size."""

import json

import pytest

from algorithms.candidate import Candidate, Delivery
from tests.safety.support import rule, selector_plan
from tests.tuner.runs import mpich_on
from tests.tuner.simulated import Cluster
from tests.tuning_json.trees import builtin
from topology.errors import TunerError
from topology.placement import Shape
from tuner.plan import Plan
from tuning_json.mpich.graft import graft
from tuning_json.table import EVERY_SIZE

SMALL, LARGE = 1024, 16_384


def searched(folder, name, factor, nodes="8"):
    """Search where `nb` takes so many times the default's time, and any other candidate longer."""

    def factor_of(point):
        is_nb = point.candidate.algorithm == "nb"
        return factor(point) if is_nb else 1 if point.candidate.is_default else 3

    return Cluster(factor=factor_of).search(folder / "run", name, nodes, 400, f"{SMALL},{LARGE}")


@pytest.mark.parametrize("name", ["gather", "scatter", "alltoallv"])
def test_a_gain_at_some_sizes_gives_a_rule_that_tests_none(name, tmp_path):
    run = searched(tmp_path, name, lambda point: 0.4 if point.size_bytes < LARGE else 1.0)
    assert run.result.plan.rules == (rule(Candidate(name, "nb"), Shape(8), 0, EVERY_SIZE),)
    tree = json.loads((tmp_path / "run/tuning.json").read_text())[f"collective={name}"]
    within_one_group = json.dumps(tree["comm_type=intra"])
    assert "allcomm_nb" in within_one_group and "msg_size" not in within_one_group


@pytest.mark.parametrize(
    "is_slow",
    [
        lambda point: point.size_bytes == LARGE,
        lambda point: point.size_bytes > LARGE,
        lambda point: point.size_bytes < SMALL,
        lambda point: point.root,
    ],
    ids=["at a searched size", "above them", "below them", "with skewed counts"],
)
def test_a_loss_anywhere_leaves_the_default(is_slow, tmp_path):
    run = searched(tmp_path, "alltoallv", lambda point: 1.3 if is_slow(point) else 0.3)
    assert run.result.plan == Plan()


def test_noise_refutes_no_choice_where_it_is_the_defaults_own(library, tmp_path):
    """The site's file is at fault for large calls only. Small ones seem slower under the rule."""
    shape, slow, plain = Shape(8), Candidate("gather", "nb"), Candidate("gather", "binomial")
    from_elements = LARGE // 2 // 8  # which is what MPICH's key counts
    sites_own = graft(builtin(library), [rule(slow, shape, from_elements)], library.version)
    (tmp_path / "site.json").write_text(sites_own.mpir)

    def factor(point):
        is_large = point.size_bytes >= LARGE // 2
        return (0.3 if is_large else 1.08) if point.candidate == plain else 1

    run = Cluster(factor=factor).search(
        tmp_path / "run", "gather", "8", 400, f"{SMALL},{LARGE}", base=tmp_path / "site.json"
    )
    assert run.result.plan.rules == (rule(plain, shape, 0, EVERY_SIZE),)


def test_layouts_between_get_the_choice_only_if_both_sides_have_it(tmp_path):
    run = searched(tmp_path, "gather", lambda p: 0.5 if p.shape.nodes < 9 else 1.5, nodes="3:9")
    chosen = {n: run.result.plan.choice("gather", Shape(n), 1 << 30)[0] for n in range(3, 10)}
    assert [nodes for nodes in chosen if chosen[nodes] is Delivery.FILE] == [3, 4, 5, 6]


@pytest.mark.parametrize("first", ["alltoall", "alltoallv"])
def test_the_two_alltoalls_share_one_throttle(first, tmp_path):
    best = {"alltoall": 4, "alltoallv": 8}

    def factor(point):
        throttle = point.candidate.get("throttle")
        return 0.1 if throttle == best[point.candidate.collective] else 0.3 if throttle else 1

    names = ",".join(sorted(best, key=lambda name: name != first))
    run = Cluster(factor=factor).search(tmp_path / "run", names, "12", 600, f"{SMALL},{LARGE}")
    throttles = {each.candidate.get("throttle") for each in run.result.plan.rules}
    assert throttles - {None} == {best[first]}


def test_nothing_can_cut_such_a_rule_by_size(library, tmp_path):
    shape, choice = Shape(4), Candidate("gather", "nb")
    above = selector_plan(rule(Candidate("gather", "levels"), shape, 8, 64))
    assert (Plan((rule(choice, shape, 0, EVERY_SIZE),)) + above).without_fallbacks() == above
    with pytest.raises(TunerError, match="would be unsafe"):
        mpich_on(library, shape).export(Plan((rule(choice, shape, 8, 64),)), tmp_path)
