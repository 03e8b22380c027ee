import pytest

from benchmarks.launch.gpu import GpuPartition
from benchmarks.launch.gpu_modes import read_gpu_modes
from benchmarks.launch.launchers import CustomLauncher
from benchmarks.launch.profile import Profile, default_ppn
from tests.standins import path_with_standins
from topology.errors import TunerError

CPX = Profile(gpu={"model": "mi300x", "compute_mode": "cpx", "memory_mode": "nps4"})


@pytest.mark.parametrize(
    ("model", "gpus_by_mode"),
    [
        ("MI300X", {"SPX": 8, "DPX": 16, "QPX": 32, "CPX": 64}),
        ("MI300A", {"SPX": 4, "TPX": 12, "CPX": 24}),
    ],
)
def test_the_default_ppn_is_the_logical_gpus(model, gpus_by_mode):
    for mode, gpus in gpus_by_mode.items():
        assert default_ppn(Profile(gpu={"model": model, "compute_mode": mode})) == gpus


def test_neighbouring_ranks_share_a_device():
    partition = GpuPartition("MI300A", "TPX")
    assert partition.ranks_by_device(7) == [range(3), range(3, 6), range(6, 7)]
    with pytest.raises(TunerError, match="12 logical GPUs"):
        partition.ranks_by_device(13)


def test_impossible_pairs_are_refused_and_unlisted_ones_warned_of():
    for modes in (("SPX", "NPS4"), ("QPX", "NPS1")):
        with pytest.raises(TunerError, match=r"SPX/NPS1, TPX/NPS1, CPX/NPS1$"):
            GpuPartition("MI300A", *modes)
    assert "CPX/NPS2 is not a listed pair" in GpuPartition("MI300X", "CPX", "NPS2").warning.cause
    assert GpuPartition("MI300X", "DPX", "NPS2").warning is None


def read(folder, modes, profile=CPX, tool="amd_smi", key="COMPUTE"):
    path = path_with_standins(folder, **{tool: "standin-smi"})
    environment = {"PATH": path, "STANDIN_MODES": modes, "STANDIN_KEY": key}
    return read_gpu_modes(CustomLauncher("env"), (), profile, environment)


@pytest.mark.parametrize(
    ("tool", "key"), [("amd_smi", "COMPUTE"), ("amd_smi", "ACCELERATOR"), ("rocm_smi", "")]
)
def test_each_tool_is_read(tmp_path, tool, key):
    assert read(tmp_path, "CPX/NPS4 N/N CPX/NPS4", tool=tool, key=key) == "CPX/NPS4"


@pytest.mark.parametrize(
    ("modes", "message"),
    [
        ("SPX/NPS1", "the profile says CPX/NPS4.*SPX/NPS1"),
        ("CPX/NPS4 QPX/NPS4", r"different modes.*CPX\+QPX"),
        ("", "neither amd-smi nor rocm-smi"),
    ],
)
def test_other_modes_stop_the_run(tmp_path, modes, message):
    with pytest.raises(TunerError, match=message):
        read(tmp_path, modes)


@pytest.mark.parametrize(("modes", "expected"), [("SPX/NPS1", "SPX/NPS1"), ("", None)])
def test_a_profile_need_not_name_the_gpu(tmp_path, modes, expected):
    assert read(tmp_path, modes, Profile()) == expected
