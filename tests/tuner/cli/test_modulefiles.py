"""Modulefiles, loaded and unloaded by the real Environment Modules and Lmod."""

import os
import shlex
from pathlib import Path

import pytest

from benchmarks.launch.commands import source_script
from tests.support import missing, tuner
from tests.tuner.libraries.mpich.test_export import SELECTED, SHAPE
from tests.tuner.runs import exported_run
from topology.errors import TunerError
from tuner.export.modulefile import modulefile

PROGRAMS = {
    "tcl": ("/opt/environment-modules", "modulecmd.tcl", "tuning"),
    "lua": ("/usr/share/lmod/lmod/libexec", "lmod", "tuning.lua"),
}
ODD = "é $(touch x) `touch x` [exec touch x] {\"'\\; ]] @NOTE@ &!*"
INHERITED = {"LD_PRELOAD": "libm.so.6", "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE": "/site.json"}


@pytest.mark.slow
@pytest.mark.parametrize("language", PROGRAMS)
def test_a_module_sets_what_the_shell_lines_do_and_takes_it_back(library, tmp_path, language):
    home, program, name = PROGRAMS[language]
    if not (found_at := next(Path(home).rglob(program), None)):
        missing(f"there is no {program} in {home}; .ci/run installs it")
    (folder := tmp_path / ODD).mkdir()
    exported_run(library, SHAPE, SELECTED, folder)
    (modules := tmp_path / "modules").mkdir()
    (modules / name).write_text(tuner("env", folder, "--module", language).stdout)
    (nodefile := tmp_path / "nodes").write_text("n4\nn3\nn2\nn1\nn0\n")
    job = {"PBS_JOBID": "7.head", "PBS_NODEFILE": str(nodefile), "HOME": str(tmp_path)}
    job |= INHERITED | {"LANG": "C.UTF-8", "MODULEPATH": str(modules)}

    def after(*lines):
        start = [f"cd {tmp_path}", f'module() {{ eval "$({found_at} bash "$@")"; }}']
        (script := tmp_path / "job.sh").write_text(" &&\n".join([*start, *lines]))
        found = source_script(script, os.environ | job)
        return {key: found[key] for key in found if key.startswith(("MPI", "LD_"))}

    expected = after(tuner("env", folder, env=job).stdout)
    loaded = after("module load tuning")
    assert {key: loaded[key] for key in loaded if "_MODULE_" not in key} == expected
    assert expected["LD_PRELOAD"] == "libmpi-tuner-guard.so:libmpi-tuner-selector.so:libm.so.6"
    assert Path(expected["MPIR_CVAR_COORDINATES_FILE"]).parent == folder / "jobs"
    move = f"mv {shlex.quote(str(folder))} moved"
    assert after("module load tuning", move, "module unload tuning") == after()
    with pytest.raises(TunerError, match="failed"):
        after("module load tuning")
    assert not (tmp_path / "x").exists()


def test_a_name_with_a_line_break_is_refused():
    with pytest.raises(TunerError, match="a module cannot hold"):
        modulefile("tcl", ["tuner", "env", "/a\nLD_PRELOAD=b"])
