import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.launch.profile import Profile, default_ppn, load_profile, profile_environment
from benchmarks.launch.slurm.site import format_slurm_time, parse_slurm_time_s
from tests.support import ROOT
from topology.errors import TunerError


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("it's a folder") / "cluster.toml"

    def load(text):
        path.write_bytes(text.encode())
        return load_profile(path)

    return load


@pytest.mark.parametrize(
    "text",
    [
        '[slurm]\npartition = "compute-0"\ngpus_per_node = 8\ntime = "01:00:00"',
        '\ufeff# ours\r\n\r\n[SLURM]\r\n\tPartition\t=\t"compute-0 "\r\ngpus-per-node = "8"\r\n'
        "time = 01:00:00\r\n",
    ],
)
def test_typed_forms_give_the_same_profile(load, text):
    slurm = load(text).slurm
    assert (slurm.partition, slurm.gpus_per_node, slurm.time) == ("compute-0", "8", "01:00:00")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[slurm]\n\npartiton = "a"', "line 3: 'slurm.partiton' is not a known key; did you mean"),
        ("\n[slrum]", "line 2: 'slrum' is not a known key; did you mean 'slurm'?"),
        ('partition = "a"', "it belongs under [slurm]"),
        ("[slurm]\npartition = compute", "at line 2"),
        ('[slurm]\nqos = "a"\nQOS = "b"', "is given twice"),
        ('[slurm]\naccount = "a\\nb"', "line 2: 'slurm.account' must be one line"),
        ('[slurm]\ntime = "soon"', "must be a Slurm time limit"),
        ('[slurm]\nexclusive = "maybe"', "must be true or false"),
        ('[slurm]\nexclude = "n[1-"', "line 2: 'slurm.exclude'"),
        ('[slurm]\nmpi = "mpiexec"\n[container]\nimage = "i"', "line 2: 'mpi' cannot be mpiexec"),
        ('[container]\nmounts = "/a:/a"', "'container.image' is missing"),
        ('[environment]\n"A B" = 1', "line 2: 'environment.A B' is not a name"),
        ("[environment]\nA = true", "must be text in quotes"),
        ("slurm = 3", "must be a table"),
        ("version = 2\n[new]", "update mpi-tuner"),
        ('[gpu]\nmodel = "MI300X"\nmemory_mode = "NPS4"', "the valid pairs are SPX/NPS1, DPX/NPS1"),
        ('[gpu]\nmodel = "MI30X"', "did you mean 'mi300x'?"),
        pytest.param("a = " + "[" * 200_000, "nested too deeply", id="deep"),
        pytest.param("a" + ".a" * 200_000 + " = 1", "nested too deeply", id="dotted"),
        pytest.param("x = {a" + ".a" * 200_000 + " = 1}", "nested too deeply", id="inline"),
        pytest.param("#" * (2 << 20), "larger than the limit", id="large"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(TunerError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(("name", "ppn"), [("cpu", 1), ("mi300x", 8), ("gke", 8)])
def test_examples_load(name, ppn):
    profile = load_profile(ROOT / f"examples/profiles/{name}.toml")
    assert (default_ppn(profile), profile.warnings) == (ppn, [])


def test_variables_follow_the_script_and_stay_text(load):
    profile = load('[shell]\nsource = "site.sh"\n[environment]\nB = "$(date) \'x\'"\nlower = 1')
    profile.shell.source.write_text('echo noise; export A="$A\n2" B=script; unset C')
    result = profile_environment(profile, {"A": "1", "C": "gone"})
    assert (result["A"], result["B"], result["lower"]) == ("1\n2", "$(date) 'x'", "1")
    assert "C" not in result
    assert profile_environment(Profile(), {"A": "1"}) == {"A": "1"}


@pytest.mark.parametrize("script", ["echo no such module >&2; false", "exit 0", None])
def test_a_script_that_fails_is_refused(load, tmp_path, script):
    if script:
        (tmp_path / "site.sh").write_text(script)
    with pytest.raises(TunerError, match=r"site\.sh failed"):
        profile_environment(load(f'[shell]\nsource = "{tmp_path}/site.sh"'), {})


def test_slurm_times():
    times = {"30": 1800, "9:30": 570, "1:02:03": 3723, "1-2": 93600, "1-0:5": 86700}
    assert {text: parse_slurm_time_s(text) for text in times} == times
    assert parse_slurm_time_s("UNLIMITED") is None


@given(st.integers(0, 10**8))
def test_times_survive_a_round_trip(time_s):
    assert parse_slurm_time_s(format_slurm_time(time_s)) == time_s


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_any_value_is_kept_as_typed(load, value):
    assert (
        load(f"[slurm]\naccount = {json.dumps(value, ensure_ascii=False)}").slurm.account == value
    )


KEYS = ["version", "time", "exclude", "image", "source", "model", "exclusive", "gpu", "gres", "x"]
VALUES = ['"a"', '""', "1", "-1", "1.5", "true", "[]", "[1]", "[[]]", "{}", "2020-01-01", '"~x"']
LINES = st.sampled_from(["[slurm]", "[container]", "[shell]", "[gpu]", "[environment]", "[[nccl]]"])
LINES |= st.builds("{} = {}".format, st.sampled_from(KEYS), st.sampled_from(VALUES))


@given(st.lists(LINES, max_size=5))
def test_any_file_loads_or_is_refused_with_a_line(load, lines):
    try:
        assert default_ppn(load("\n".join(lines))) >= 1
    except TunerError as error:
        assert re.search(r"line \d|end of document", str(error))
