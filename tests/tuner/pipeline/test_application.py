"""`tuner verify DIR -- COMMAND`, mostly on shell scripts that can tell when they are tuned."""

import json
import shutil
import sys
from dataclasses import replace
from datetime import date

import pytest
from click.testing import CliRunner

from benchmarks.preload.selector import TABLE_VARIABLE
from tests.programs import HERE
from tests.safety.support import rule
from tests.support import undelayed_nodes
from tests.tuner.libraries.mpich.test_export import SELECTED
from tests.tuner.libraries.mpich.test_export import SHAPE as SELECTED_SHAPE
from tests.tuner.report.stored import RIVAL, stored_run
from tests.tuner.runs import exported_run
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cli import cli
from tuner.libraries import open_run
from tuner.pipeline import application
from tuner.plan import Plan
from tuner.report.page import render
from tuner.report.summary import summary_of
from tuner.report.trials import TrialOutcome, trials_of
from tuner.storage.records import APPLICATION_TRIAL, RESULT, ApplicationRun, ApplicationTrial

SHAPE = Shape(2)
VARIABLE = "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"


@pytest.fixture
def verify(library, tmp_path, monkeypatch):
    exported_run(library, SHAPE, Plan((rule(RIVAL, SHAPE),)), tmp_path / "my app")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(application, "describe", lambda run: None)  # this run has no rows

    def verify(*command, env=None, options=()):
        words = ["verify", "my app", "--json", "--runs", "2", *options, "--", *map(str, command)]
        result = CliRunner().invoke(cli, words, env=env, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    return verify


def test_the_runs_take_turns_from_a_clean_default(verify, tmp_path):
    script = f'echo "${{{VARIABLE}:-default}}" >> turns'
    _, outcome = verify("sh", "-c", script, env={VARIABLE: "inherited.json"})
    tuned = str(tmp_path / "my app" / "tuning.json")
    assert (tmp_path / "turns").read_text().splitlines() == ["default", tuned, tuned, "default"]
    assert outcome["collective_speedup"] is None
    assert [each.json for each in trials_of(open_run(tmp_path / "my app"))] == [outcome]
    assert outcome["date"].startswith(str(date.today()))


def test_every_runs_output_is_kept(verify, tmp_path):
    script = f'echo "$0 ${{{VARIABLE}:+tuned}}"'
    first, _ = (verify("sh", "-c", script, word)[1]["outputs"] for word in ("one", "two"))
    texts = {file.name: file.read_text() for file in (tmp_path / "my app" / first).iterdir()}
    assert texts == {
        **dict.fromkeys(("default-1.txt", "default-2.txt"), "one \n"),
        **dict.fromkeys(("tuned-1.txt", "tuned-2.txt"), "one tuned\n"),
    }


def test_lines_that_the_user_names_must_agree(verify):
    command = ("sh", "-c", f'echo "pid $$"; echo "sum 1.000${{{VARIABLE}:+1}}"')
    status, outcome = verify(*command, options=["--agree", "sum"])
    assert status == 1
    assert "printed 'sum 1.0001' instead of 'sum 1.000'" in outcome["findings"][0]
    _, outcome = verify(*command, options=["--agree", "sum", "--tolerance", "1e-3"])
    assert outcome["agreed_lines"] == 1
    assert outcome["wall_speedup"]
    with pytest.raises(TunerError, match=r"without the export.*name other lines"):
        verify(*command, options=["--agree", "pid", "--tolerance", "0"])
    with pytest.raises(TunerError, match=r"no line of .* matches 'energy'"):
        verify(*command, options=["--agree", "sum", "--agree", "energy"])


def test_a_selector_is_also_timed_against_the_files_alone(verify, library, tmp_path):

    shutil.rmtree(tmp_path / "my app")
    exported_run(library, SELECTED_SHAPE, SELECTED, tmp_path / "my app")
    script = f'echo "${{{VARIABLE}:+files}}${{{TABLE_VARIABLE}:+ selector}}" >> turns'
    _, outcome = verify("sh", "-c", script, options=["--hosts", "n[0-4]"])
    turns = ["", "files selector", "files"]
    assert (tmp_path / "turns").read_text().splitlines() == turns + turns[::-1]
    assert outcome["selector_saving"] is not None


@pytest.mark.slow
def test_an_mpi_program_also_has_its_collectives_timed(verify, library):
    program = [sys.executable, HERE / "probe.py", "bcast:64:world:sum"]
    _, outcome = verify(library.program("mpiexec"), "-n", 2, *program, env=undelayed_nodes(SHAPE))
    assert (outcome["ranks"], outcome["nodes"]) == (2, 2)
    assert outcome["library"] == str(library.path.resolve())
    assert 0 < outcome["collective_tuned_s"] < outcome["wall_tuned_s"]


@pytest.mark.parametrize(
    ("action", "finding"), [("echo broken; exit 3", "status 3 (broken)"), ("sleep 60", "hung")]
)
def test_a_failure_under_the_export_alone_is_a_finding(verify, monkeypatch, action, finding):
    monkeypatch.setattr(application, "_HANG_MARGIN_S", 0.1 if finding == "hung" else 60)
    status, outcome = verify("sh", "-c", f'if [ "${VARIABLE}" ]; then {action}; fi')
    assert status == 1
    assert finding in outcome["findings"][0]


def test_a_command_that_always_fails_is_no_fault_of_the_export(verify):
    with pytest.raises(TunerError, match="without the export, the command ended with status 1"):
        verify("false")


def trial_of(tuned_s, command="srun ./app", nodes=4):
    tuned = tuple(ApplicationRun(s, s / 4) for s in tuned_s)
    return ApplicationTrial(
        1, command, (ApplicationRun(10, 5, 2 * nodes, nodes),) * len(tuned), tuned, None
    )


def test_only_a_loss_beyond_noise_is_a_finding():
    assert TrialOutcome(trial_of([12, 12.1, 11.9])).findings
    assert not TrialOutcome(trial_of([9, 16, 11])).findings


def test_each_layouts_trial_is_kept_and_leads_until_the_rules_change(tmp_path, library):
    run = stored_run(tmp_path, library, sizes=(8, 512))
    for tuned_s, nodes in ((9, 4), (8, 3), (5, 4)):
        run.store.add(APPLICATION_TRIAL, trial_of([tuned_s] * 2, "srun <app>", nodes))
    run.store.add(RESULT, run.result)
    page = render(run)
    assert "<h1>The application ran 2.00x as fast" in page
    assert all(text in page for text in ("4x2", "3x2", "1.25x", "srun &lt;app&gt;"))
    run.store.add(RESULT, replace(run.result, plan=Plan()))
    trials = [(t["nodes"], t["wall_tuned_s"], t["current"]) for t in summary_of(run)["trials"]]
    assert trials == [(4, 5, False), (3, 8, False)]
    assert "<h1>The application" not in render(run)
