import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.libraries import load_mpich
from tests.support import missing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: a slow or Slurm test that no other may run beside")


@pytest.fixture(scope="session")
def library():
    """Return the environment's own MPICH."""
    return load_mpich()


@pytest.fixture(scope="session")
def library_43():
    path = Path(sys.prefix, "mpich-4.3/lib/libmpi.so.12")
    if not path.exists():
        missing("MPICH 4.3 is not installed; make test installs it")
    return load_mpich(os.environ | {"MPI4PY_LIBMPI": str(path)})


@pytest.fixture(scope="session", params=["library", "library_43"], ids=["5.0", "4.3"])
def each_library(request):
    return request.getfixturevalue(request.param)
