import pytest

from tests.testbed import running_testbed

pytestmark = pytest.mark.slurm


def test_one_testbed_ends_without_harm_to_another(testbed):
    with running_testbed(nodes=1) as other:
        assert other.run("srun touch /dev/shm/left && srun ls /dev/shm").stdout == "left\n"
        assert "left" not in testbed.run("srun -w n0 ls /dev/shm").stdout
    assert not other.state.exists()
    assert sorted(testbed.run("srun -N5 hostname").stdout.split()) == list(testbed.hosts)
