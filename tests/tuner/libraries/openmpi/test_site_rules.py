"""A site's own rules and components, beneath a search and its export."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.candidate import Candidate
from benchmarks.openmpi.parameters import Parameters
from tests.support import loading_openmpi, tuner
from topology.placement import Shape
from tuning_json.openmpi.difference import differences
from tuning_json.openmpi.fences import fenced
from tuning_json.openmpi.rules import Component
from tuning_json.openmpi.syntax import format_rules, parse
from tuning_json.table import Rule

TUNED_RULES = """rule-file-version-2
3
2 2  4 2  0 1 0 0
          20 3 0 0
     7 1  0 6 0 0
3 1  1 1  0 4 0 0 16
10 1  1 1  0 0 0 0
"""
HAN_RULES = """1
allreduce 2
  intra_node 1  1 1  0 basic
  global_communicator 2  1 1  0 han @simple
                         6 2  0 han  16 tuned
"""
LINEAR_ALLREDUCE = "2\n2 1\n1 1\n0 1 0 0\n6 1\n1 1\n0 2 0 0\n"  # and a double ring for barrier
SEARCH = ("search", "--coll", "allreduce", "--nodes", "16", "--sizes", "1M", "--backend", "model")


@pytest.mark.parametrize(("component", "text"), [("tuned", TUNED_RULES), ("han", HAN_RULES)])
@given(
    nodes=st.lists(st.integers(2, 5), min_size=2, max_size=2).map(sorted),
    sizes=st.lists(st.integers(1, 30), min_size=2, max_size=2).map(sorted),
)
def test_an_export_differs_from_the_sites_file_only_within_its_rules(component, text, nodes, sizes):
    base, _ = parse(text, Component(component))
    rule = Rule(Candidate("allreduce", "nonoverlapping"), *nodes, 2, *sizes)
    merged, _ = parse(format_rules(fenced(base, [rule], True)), base.component)
    changed = {(each.collective, each.level) for each in differences(base, merged)}
    assert changed <= {("allreduce", "global_communicator")}
    for ranks in range(2, 13):
        for size in range(33):
            choice = merged.entry("allreduce", ranks, size).choice
            if ranks % 2 == 0 and rule.covers("allreduce", Shape(ranks // 2, 2), size):
                assert str(choice) in ("2 0 0", "tuned")
            else:
                assert choice == base.entry("allreduce", ranks, size).choice


@pytest.mark.parametrize(
    ("values", "above"),
    [
        ({"coll_hcoll_priority": 90, "coll_hcoll_enable": 1}, ["hcoll"]),
        ({"coll_hcoll_priority": 90, "coll_hcoll_enable": 0}, []),
        ({"coll_hcoll_priority": 90, "coll": "^ucc,hcoll"}, []),
        ({"coll_hcoll_priority": 90, "coll": "tuned,basic"}, []),
        ({"coll_ucc_priority": 10, "coll_ucc_enable": 1}, []),
        ({"coll_ucc_priority": 100, "coll_ucc_enable": 1, "coll_han_priority": 35}, ["ucc", "han"]),
        ({"coll": "^tuned"}, ["basic"]),
    ],
)
def test_a_component_outranks_tuned_only_while_it_is_on(values, above):
    usual = {"coll_tuned_priority": 30, "coll_basic_priority": 10}
    assert Parameters(usual | values).above_tuned == above


def naming(path):
    return {"coll_tuned_use_dynamic_rules": "1", "coll_tuned_dynamic_rules_filename": str(path)}


def in_environment(parameters):
    return loading_openmpi() | {f"OMPI_MCA_{name}": value for name, value in parameters.items()}


def in_parameter_file(home, parameters):
    (home / ".openmpi").mkdir()
    lines = (f"{name} = {value}\n" for name, value in parameters.items())
    (home / ".openmpi/mca-params.conf").write_text("".join(lines))
    return loading_openmpi() | {"HOME": str(home)}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["environment", "parameter file", "--base"])
def test_a_search_beats_and_keeps_the_sites_rules(tmp_path, source):
    (site := tmp_path / "site.rules").write_text(LINEAR_ALLREDUCE)
    env = in_environment(naming(site) if source == "environment" else {})
    if source == "parameter file":
        env = in_parameter_file(tmp_path, naming(site))
    run = partial(tuner, env=env, cwd=tmp_path)
    assert run(*SEARCH, *(source, site) * (source == "--base")).returncode == 0
    exported = tmp_path / "tuner-out/tuned.rules"
    before, after = (parse(path.read_text(), Component.TUNED)[0] for path in (site, exported))
    [change] = differences(before, after)
    # The library's own choice is the best here, so only the site's rule can be beaten.
    assert (change.min_ranks, change.max_ranks) == (16, 16)
    assert change.after.algorithm == "rabenseifner"
    assert "tuned.rules" in run("env", "tuner-out").stdout


@pytest.mark.slow
def test_a_base_can_come_through_a_pipe(tmp_path):
    words = (*SEARCH, "--base", "/dev/stdin")
    result = tuner(*words, env=loading_openmpi(), cwd=tmp_path, piped=LINEAR_ALLREDUCE)
    assert result.returncode == 0, result.stderr
    assert "double_ring" in (tmp_path / "tuner-out/tuned.rules").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('{"collective=bcast": {}}', "MPICH; give a rules file of Open MPI"),
        ("allreduce,0,1024,ring,simple,-1,-1,-1\n", "an NCCL tuner file"),
    ],
)
def test_a_base_of_another_kind_is_named(tmp_path, text, kind):
    (base := tmp_path / "site.rules").write_text(text)
    result = tuner(*SEARCH, "--base", base, env=loading_openmpi(), cwd=tmp_path)
    assert (result.returncode, kind in " ".join(result.stderr.split())) == (2, True), result.stderr


@pytest.mark.slow
def test_a_search_under_its_own_export_keeps_the_sites_rules(tmp_path):
    (site := tmp_path / "site.rules").write_text(LINEAR_ALLREDUCE)
    for seed, path in enumerate((site, exported := tmp_path / "tuner-out/tuned.rules")):
        result = tuner(*SEARCH, "--seed", seed, env=in_environment(naming(path)), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert "double_ring" in exported.read_text()


@pytest.mark.slow
def test_a_job_keeps_rules_that_the_run_never_saw(tmp_path):
    (site := tmp_path / "site.rules").write_text(LINEAR_ALLREDUCE)
    assert tuner(*SEARCH, env=loading_openmpi(), cwd=tmp_path).returncode == 0
    for env in (in_environment(naming(site)), in_parameter_file(tmp_path, naming(site))):
        result = tuner("env", "tuner-out", env=env, cwd=tmp_path)
        assert (result.returncode, "OMPI_MCA" in result.stdout) == (0, False)
        assert "site.rules" in result.stderr


@pytest.mark.slow
def test_a_search_stops_where_another_component_takes_the_calls(tmp_path):
    env = in_parameter_file(tmp_path, {"coll_adapt_priority": "90"})
    refused = tuner(*SEARCH, env=env, cwd=tmp_path)
    assert (refused.returncode, "OMPI_MCA_coll=^adapt" in refused.stderr) == (2, True)
    assert not (tmp_path / "tuner-out").exists()
    assert tuner(*SEARCH, env=env | {"OMPI_MCA_coll": "^adapt"}, cwd=tmp_path).returncode == 0
    assert "OMPI_MCA_coll='^adapt'" in tuner("env", "tuner-out", env=env, cwd=tmp_path).stdout
