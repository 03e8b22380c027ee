import pytest

from algorithms.nccl import setting
from tests.tuner.libraries.nccl.support import csv_choice
from topology.errors import TunerError
from tuning_json.nccl import format_csv
from tuning_json.table import Rule

RULES = [
    Rule(setting("allreduce", "tree", "ll", 4), 2, 2, 8, 8, 1000),
    Rule(setting("bcast", "ring", "ll128"), 2, 2, 8, 64, 128),
]
OWN = [
    Rule(setting("allreduce", "tree", "ll128"), 2, 2, 8, 8, 4096),
    Rule(setting("allreduce", "nvls_tree", "simple"), 2, 2, 8, 4097, 1 << 20),
    Rule(setting("allreduce", "nvls", "simple"), 1, 1, 8, 8, 1 << 20),
]


@pytest.mark.parametrize(
    ("call", "choice"),
    [
        (("allreduce", 8, 2, 16), "tree/ll/4"),
        (("allreduce", 1000, 2, 16), "tree/ll/4"),
        (("broadcast", 128, 2, 16), "ring/ll128/0"),
        (("allreduce", 4, 2, 16), "tree/ll128/0"),
        (("allreduce", 1001, 2, 16), "tree/ll128/0"),
        (("allreduce", 1 << 40, 2, 16), "nvls_tree/simple/0"),
        (("allreduce", 1 << 40, 2, 16, ["nvls_tree"]), "ring/simple/0"),
        (("allreduce", 8, 1, 8), "nvls/simple/0"),
        (("allreduce", 8, 3, 24), "tree/ll128/0"),
        (("allgather", 8, 2, 16), "ring/ll/0"),
        (("reducescatter", 8, 2, 16, ["ll"]), "ring/simple/0"),
        (("reduce", 1 << 30, 2, 16), "ring/simple/0"),
    ],
)
def test_nccl_is_never_left_with_one_channel(call, choice):
    assert csv_choice(format_csv(RULES, OWN, "nccl", "measured"), *call) == choice


def test_rccl_gets_the_rules_alone():
    assert format_csv(RULES, OWN, "rccl", "measured").splitlines()[2:] == [
        "allreduce,8,1000,tree,ll,4,2,16",
        "broadcast,64,128,ring,ll128,-1,2,16",
    ]


def test_with_no_rule_there_is_no_row():
    assert all(line[0] == "#" for line in format_csv([], OWN, "nccl", "measured").splitlines())


@pytest.mark.parametrize(
    ("words", "library"),
    [
        (("allreduce", "Tree", "ll"), "nccl"),
        (("allreduce", "tree", "LL"), "nccl"),
        (("alltoall", "ring", "ll"), "nccl"),
        (("allreduce", "nvls", "simple"), "rccl"),
    ],
)
def test_a_word_that_would_be_misread_is_never_written(words, library):
    with pytest.raises(TunerError, match="has no"):
        format_csv([Rule(setting(*words), 2, 2, 8, 8, 64)], (), library, "measured")
