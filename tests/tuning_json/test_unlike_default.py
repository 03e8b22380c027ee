"""Candidates that only spell out the default are not worth timing."""

import pytest

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.space import Space
from tests.safety.support import placement_of
from topology.placement import Shape
from tuning_json.mpich.builtin import read_builtin
from tuning_json.mpich.calls import Call, world_of
from tuning_json.mpich.resolve import resolve, unlike_default


def dropped(library, collective, shape, size_bytes, threaded=False):
    space = Space(collective, library.version, placement_of(shape), None, multi_threaded=threaded)
    candidates = space.candidates(size_bytes)
    call = Call(collective, world_of(shape), shape, size_bytes, multi_threaded=threaded)
    kept = unlike_default(read_builtin(library.path), library.version, candidates, call)
    assert kept[0].is_default
    return set(candidates) - set(kept)


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize("size_bytes", [8, 1 << 20])
def test_with_one_rank_per_node_only_the_defaults_own_choice_goes(library, collective, size_bytes):
    usual = resolve(read_builtin(library.path), library.version, collective, Shape(8), size_bytes)
    assert dropped(library, collective, Shape(8), size_bytes) == {usual}


def test_on_one_node_every_way_to_the_same_algorithm_goes(each_library):
    assert dropped(each_library, "allreduce", Shape(1, 2), 8, threaded=True) == {
        Candidate.of("allreduce", composition="beta"),
        Candidate.of("allreduce", "recursive_doubling", composition="beta"),
        Candidate.of("allreduce", composition="gamma", shm="mpir"),
    }
