import os
import subprocess
from shutil import which

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import missing
from topology.errors import TunerError
from topology.hostlist import compress, expand
from topology.model import MAX_NODES

ranges = st.builds(
    lambda first, more, width: f"{first:0{width}}" + (f"-{first + more}" if more else ""),
    st.integers(0, 101),
    st.integers(0, 3),
    st.integers(1, 4),
)
bracketed = st.builds(
    lambda text, inside: f"{text}[{','.join(inside)}]",
    st.sampled_from(["n", "rack-", "a.b", "x1y"]),
    st.lists(ranges, min_size=1, max_size=2),
)
items = st.sampled_from(["login", "n007"]) | st.lists(bracketed, min_size=1, max_size=3).map(
    "".join
)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[098-101],n[9-10]", "n098 n099 n100 n101 n9 n10"),
        ("b,a n[3,1],a", "b a n3 n1 a"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("a[1-2]b[1-2]c[1]", "a1b1c1 a2b1c1 a1b2c1 a2b2c1"),
        ("n[1-2]-ib;m[1, 3]\r\n", "n1-ib n2-ib m1 m3"),
        ("", ""),
    ],
)
def test_expansion_keeps_order_and_padding(text, names):
    assert expand(text) == names.split()


def test_a_range_may_outgrow_its_padding():
    names = expand("n[08-100]")
    assert (len(names), names[0], names[-1]) == (93, "n08", "n100")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("n[3-1]", "bad range '3-1'"),
        ("n[]", "bad range"),
        ("n[a-b]", "bad range"),
        ("n[1-2", "unmatched"),
        ("n1]", "unmatched"),
        ("n[[1]]", "unmatched"),
        ("'n1'", "quote"),
        ("n\N{ZERO WIDTH SPACE}1", "invisible"),
        ("r[0-99999]n[0-99999]", "200,000 names"),
        ("n[0-999999999999999]", "200,000 names"),
        (f"n[1-{MAX_NODES}],one-more", "200,000 names"),
        ("x" * 300 + "[1-9]", "255 characters"),
    ],
)
def test_bad_lists_are_refused(text, problem):
    with pytest.raises(TunerError, match=problem):
        expand(text)


def test_compression_is_short():
    assert compress(expand("n[08-100],n3,login,g[1-2]-ib")) == "n[08-100,3],login,g[1-2]-ib"


@given(st.lists(st.text("n019.", min_size=1, max_size=4)))
def test_compression_loses_nothing(names):
    assert expand(compress(names)) == names


@pytest.fixture(scope="module")
def scontrol(tmp_path_factory):
    if not which("scontrol"):
        missing("scontrol is not installed: apt-get install slurm-wlm")
    config = tmp_path_factory.mktemp("slurm") / "slurm.conf"
    config.write_text("ClusterName=none\nSlurmctldHost=localhost\n")
    environment = os.environ | {"SLURM_CONF": str(config)}
    return lambda text: subprocess.check_output(
        ["scontrol", "show", "hostnames", text], env=environment, text=True, timeout=30
    ).split()


@pytest.mark.slurm
@given(st.lists(items, min_size=1, max_size=3).map(",".join))
def test_slurm_expands_alike(scontrol, text):
    names = expand(text)
    assert names == scontrol(text)
    assert names == scontrol(compress(names))
