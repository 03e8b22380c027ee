"""The exported file, through the compiled plugin, which is called as NCCL calls it."""

import ctypes
from pathlib import Path

import pytest

from algorithms.nccl import setting
from benchmarks.nccl.plugin import build_plugin
from benchmarks.preload.compiler import shared_library
from tests.standins.tuner_host import Communicator
from topology.errors import TunerError
from tuning_json.nccl import format_csv
from tuning_json.table import Rule

RULES = [
    Rule(setting("allreduce", "tree", "ll", 4), 2, 2, 8, 8, 1000),
    Rule(setting("bcast", "ring", "ll128"), 2, 2, 8, 64, 128),
    Rule(setting("allreduce", "ring", "simple", 8), 2, 2, 8, 1 << 20, 1 << 40),
    Rule(setting("allreduce", "ring", "simple"), 1, 1, 8, 8, 1000),
]
RING = {("ring", "ll"): 40, ("ring", "ll128"): 60, ("ring", "simple"): 130}
COSTS = RING | {("tree", "ll"): 25, ("tree", "simple"): 90, ("nvls_tree", "simple"): 20}


@pytest.fixture(params=[3, 4, 5, 6])
def communicator(request, tmp_path, monkeypatch):
    (tmp_path / "rows").write_text(format_csv(RULES, "nccl", "measured"))
    monkeypatch.setenv("NCCL_TUNER_CONFIG_FILE", str(tmp_path / "rows"))
    opened = []

    def open_one(nodes=2, ranks=16):
        opened.append(Communicator(build_plugin(), nodes, ranks, request.param))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


def test_a_tuned_call_follows_its_row(communicator):
    ask = communicator().ask
    for size in (8, 1000):
        assert ask("allreduce", size, COSTS) == (COSTS | {("tree", "ll"): 0}, 4)
    assert ask("allreduce", 1 << 40, COSTS) == (COSTS | {("ring", "simple"): 0}, 8)
    assert ask("broadcast", 64, RING) == (RING | {("ring", "ll128"): 0}, 0)


def test_every_other_call_is_left_alone(communicator):
    tuned = communicator()
    answers = [
        *(tuned.ask("allreduce", size, COSTS) for size in (0, 7, 1001, 1 << 41)),
        *(tuned.ask(name, 64, COSTS) for name in ("reduce", "allgather", "reducescatter")),
        *(communicator(*other).ask("allreduce", 8, COSTS) for other in ((2, 8), (4, 16))),
        tuned.ask("allreduce", 8, COSTS, pipelined=2),
    ]
    assert answers == [(COSTS, 0)] * 10
    assert tuned.ask("allreduce", 8, RING) == (RING, 0)  # the library has ruled out tree


@pytest.mark.parametrize("communicator", [4, 5, 6], indirect=True)
def test_registered_buffers_are_left_alone_where_all_ranks_agree_on_them(communicator):
    ask = communicator().ask
    assert ask("allreduce", 8, COSTS, is_registered=True) == (COSTS, 0)
    assert ask("broadcast", 64, RING, is_registered=True) == ask("broadcast", 64, RING)


@pytest.mark.parametrize("tree_over_ring", [0.01, 1, 20])
def test_a_row_never_overrides_the_guard_for_fp8(communicator, tree_over_ring):
    costs = {pair: 1024 * cost for pair, cost in RING.items()}
    costs["tree", "simple"] = int(RING["ring", "simple"] * tree_over_ring)
    assert communicator().ask("allreduce", 1 << 20, costs) == (costs, 0)


def test_up_to_eight_ranks_have_no_guard(communicator):
    costs = {("ring", "simple"): 5000, ("tree", "ll"): 1}
    assert communicator(1, 8).ask("allreduce", 8, costs)[0]["ring", "simple"] == 0


def test_a_job_runs_untuned_without_its_file(communicator, tmp_path):
    (tmp_path / "rows").unlink()
    assert communicator().ask("allreduce", 8, COSTS) == (COSTS, 0)


def test_an_edited_file_loses_only_its_bad_lines(communicator, tmp_path):
    bad = ["allreduce,8,9,rign,ll,2,2,16", "allreduce,8,9,ring,ll,2,2,16,1,1", "x" * 999]
    lines = ["#" * 999, "", *bad, " allreduce, 8, 9, tree, simple, 2, 2, 16 "]
    (tmp_path / "rows").write_text("\r\n".join(lines))
    edited = communicator()
    assert edited.ask("allreduce", 8, COSTS) == (COSTS | {("tree", "simple"): 0}, 2)
    assert edited.said[:3] == [f"TUNER/MpiTuner: Skipped line {line}" for line in (3, 4, 5)]


def site_tuner(version):
    flags = [f"-DVERSION={version}", f"-DSYMBOL=ncclTunerPlugin_v{version}"]
    return str(shared_library([Path(__file__).with_name("site_tuner.c")], flags=flags))


@pytest.mark.parametrize("version", [3, 4, 5, 6])
def test_untuned_calls_go_to_the_sites_tuner(communicator, monkeypatch, version):
    monkeypatch.setenv("MPI_TUNER_SITE_PLUGIN", site_tuner(version))
    tuned = communicator()
    assert tuned.ask("allreduce", 8, COSTS)[1] == 4
    # The library would not have loaded a tuner that is newer than itself.
    assert tuned.ask("allgather", 8, COSTS) == (COSTS, 16 if version <= tuned.version else 0)
    if tuned.version == 6:
        assert tuned.chunk_bytes(512) == (16 if version == 6 else 512)


@pytest.mark.parametrize(("named", "channels"), [("", 16), ("None", 0), ("ours", 0)])
def test_the_sites_tuner_may_be_in_its_network_plugin(communicator, monkeypatch, named, channels):
    ctypes.CDLL(site_tuner(3))
    monkeypatch.setenv("NCCL_NET_PLUGIN", f"absent,{site_tuner(3)}")
    monkeypatch.setenv("MPI_TUNER_SITE_PLUGIN", named.replace("ours", str(build_plugin())))
    assert communicator().ask("allgather", 8, COSTS) == (COSTS, channels)


def test_the_file_holds_the_rules_alone():
    assert format_csv(RULES[:2], "nccl", "measured").splitlines()[2:] == [
        "allreduce,8,1000,tree,ll,4,2,16",
        "broadcast,64,128,ring,ll128,-1,2,16",
    ]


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
        format_csv([Rule(setting(*words), 2, 2, 8, 8, 64)], library, "measured")
