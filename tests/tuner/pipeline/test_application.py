"""`tuner verify DIR -- COMMAND`, mostly on shell scripts that can tell when they are tuned."""

import json
import sys

import pytest
from click.testing import CliRunner

from tests.programs import HERE
from tests.safety.support import rule
from tests.support import undelayed_nodes
from tests.tuner.report.stored import RIVAL, stored_run
from tests.tuner.runs import exported_run
from topology.errors import TunerError
from topology.placement import Shape
from tuner.cli import cli
from tuner.libraries import open_run
from tuner.pipeline import application
from tuner.plan import Plan
from tuner.report.application import TrialOutcome, latest_trial
from tuner.report.page import render
from tuner.storage.records import APPLICATION_TRIAL, RESULT, ApplicationRun, ApplicationTrial

SHAPE = Shape(2)
VARIABLE = "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"


@pytest.fixture
def verify(library, tmp_path, monkeypatch):
    exported_run(library, SHAPE, Plan((rule(RIVAL, SHAPE),)), tmp_path / "my app")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(application, "write_report", lambda run: None)  # this run has no rows

    def verify(*command, env=None):
        words = ["verify", "my app", "--json", "--runs", "2", "--", *map(str, command)]
        result = CliRunner().invoke(cli, words, env=env, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    return verify


def test_the_runs_take_turns_from_a_clean_default(verify, tmp_path):
    script = f'echo "${{{VARIABLE}:-default}}" >> turns'
    _, outcome = verify("sh", "-c", script, env={VARIABLE: "inherited.json"})
    tuned = str(tmp_path / "my app" / "tuning.json")
    assert (tmp_path / "turns").read_text().splitlines() == ["default", tuned, tuned, "default"]
    assert outcome["collective_speedup"] is None
    assert latest_trial(open_run(tmp_path / "my app")).json == outcome


@pytest.mark.slow
def test_an_mpi_program_also_has_its_collectives_timed(verify, library):
    program = [sys.executable, HERE / "probe.py", "bcast:64:world:sum"]
    _, outcome = verify(library.program("mpiexec"), "-n", 2, *program, env=undelayed_nodes(SHAPE))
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


def trial_of(tuned_s, command="srun ./app"):
    tuned = tuple(ApplicationRun(s, s / 4) for s in tuned_s)
    return ApplicationTrial(1, command, (ApplicationRun(10, 5),) * len(tuned), tuned, None)


def test_only_a_loss_beyond_noise_is_a_finding():
    assert TrialOutcome(trial_of([12, 12.1, 11.9])).findings
    assert not TrialOutcome(trial_of([9, 16, 11])).findings


def test_the_report_shows_the_trial_until_the_export_changes(tmp_path, library):
    run = stored_run(tmp_path, library, sizes=(8, 512))
    run.store.add(APPLICATION_TRIAL, trial_of([5, 5], "srun <app>"))
    page = render(run)
    assert all(text in page for text in ("ran 2.00x as fast", "4.00x", "srun &lt;app&gt;"))
    run.store.add(RESULT, run.result)
    assert not latest_trial(run)
