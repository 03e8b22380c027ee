from contextlib import ExitStack

import pytest

from tests.support import missing
from tests.testbed import running_testbed, why_unavailable


@pytest.fixture(scope="session")
def slurm_available():
    if reason := why_unavailable():
        missing(reason)


@pytest.fixture(scope="session")
def testbed(slurm_available):
    with running_testbed(nodes=5, per_switch=2, per_group=4, scatter=1, gpus=2) as bed:
        yield bed


@pytest.fixture
def start_testbed(slurm_available):
    """Take the arguments of `running_testbed`; the cluster ends with the test."""
    with ExitStack() as stack:
        yield lambda **shape: stack.enter_context(running_testbed(**shape))
