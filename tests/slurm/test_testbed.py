import pytest

from tests.testbed import running_testbed

pytestmark = pytest.mark.slurm


def test_one_testbed_ends_without_harm_to_another(testbed):
    with running_testbed(nodes=1) as other:
        assert other.run("srun hostname").stdout == "n0\n"
    assert not other.state.exists()
    assert sorted(testbed.run("srun -N5 hostname").stdout.split()) == list(testbed.hosts)
