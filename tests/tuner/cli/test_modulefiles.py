"""Modulefiles, loaded and unloaded by the real Environment Modules and Lmod."""

import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.launch.commands import source_script
from tests.support import missing, tuner
from tests.tuner.libraries.mpich.test_export import SELECTED, SHAPE
from tests.tuner.runs import exported_run
from topology.errors import TunerError
from tuner.export.modulefile import modulefile
from tuner.plan import Plan

PROGRAMS = {
    "tcl": ("/opt/environment-modules", "modulecmd.tcl", "tuning"),
    "lua": ("/usr/share/lmod/lmod/libexec", "lmod", "tuning.lua"),
}
ODD = "é $(touch x) `touch x` [exec touch x] {\"'\\; ]] @NOTE@ &!*"
INHERITED = {"LD_PRELOAD": "libm.so.6", "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE": "/site.json"}


@pytest.fixture(params=PROGRAMS)
def site(request, library, tmp_path):
    home, program, name = PROGRAMS[request.param]
    if not (found_at := next(Path(home).rglob(program), None)):
        missing(f"there is no {program} in {home}; .ci/run installs it")
    (folder := tmp_path / ODD).mkdir()
    exported_run(library, SHAPE, SELECTED, folder)
    (modules := tmp_path / "modules").mkdir()
    (modules / "mpich").mkdir()
    (modules / "mpich" / library.release).write_text("#%Module\n")
    mpi, python = f"mpich/{library.release}", tmp_path / "python"
    loaded = {"LOADEDMODULES": f"gcc/12:{mpi}:hdf5/1.14"}
    text = tuner("env", folder, "--module", request.param, env=loaded).stdout
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    (modules / name).write_text(text.replace(sys.executable, str(python)))
    (nodefile := tmp_path / "nodes").write_text("n4\nn3\nn2\nn1\nn0\n")
    job = {"PBS_JOBID": "7.head", "PBS_NODEFILE": str(nodefile), "HOME": str(tmp_path)}
    job |= INHERITED | {"LANG": "C.UTF-8", "MODULEPATH": str(modules), "MODULES_AUTO_HANDLING": "0"}

    def after(*lines):
        start = [f"cd {tmp_path}", f'module() {{ eval "$({found_at} bash "$@")"; }}']
        (script := tmp_path / "job.sh").write_text(" &&\n".join([*start, *lines]))
        found = source_script(script, os.environ | job)
        ours = (key for key in found if key.startswith(("MPI", "LD_")) and "_MODULE_" not in key)
        return {key: found[key] for key in ours}

    load = f"module load {mpi} && module load tuning"
    yield SimpleNamespace(folder=folder, python=python, job=job, after=after, load=load)
    assert not (tmp_path / "x").exists()


@pytest.mark.slow
def test_a_module_sets_what_the_shell_lines_do_and_takes_it_back(site):
    folder, after = site.folder, site.after
    expected = after(tuner("env", folder, env=site.job).stdout)
    assert after(site.load) == expected
    assert expected["LD_PRELOAD"] == "libmpi-tuner-guard.so:libmpi-tuner-selector.so:libm.so.6"
    assert Path(expected["MPIR_CVAR_COORDINATES_FILE"]).parent == folder / "jobs"
    move = f"mv {shlex.quote(str(folder))} moved"
    assert after(site.load, move, "module unload tuning") == after()
    with pytest.raises(TunerError, match="failed"):
        after(site.load)


@pytest.mark.slow
def test_a_module_describes_itself_and_needs_its_mpi_but_no_python(site, library, tmp_path):
    after, variable = site.after, "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"
    site.python.unlink()
    after("module help tuning 2>help")
    facts = (str(library), str(SHAPE), str(library.path))
    assert all(fact in (tmp_path / "help").read_text() for fact in facts)
    with pytest.raises(TunerError, match="failed"):
        after("module load tuning")
    loaded = after(f"{{ {site.load}; }} 2>said")
    assert Path(loaded[variable]).is_file()
    assert loaded[f"MPI_TUNER_BEFORE_{variable}"] == "/site.json"
    assert loaded["LD_PRELOAD"] == "libmpi-tuner-guard.so:libm.so.6"
    [said] = (tmp_path / "said").read_text().strip().splitlines()
    assert "the selector are left out" in said
    assert after(site.load, "module unload tuning") == after()
    (other := tmp_path / "mpiexec").write_text("#!/bin/sh\necho 'mpiexec (Open MPI) 4.1.4'")
    other.chmod(0o755)
    assert after(f"PATH={tmp_path}:$PATH", site.load) == after()


def test_a_name_with_a_line_break_is_refused(library, tmp_path):
    run = exported_run(library, SHAPE, Plan(), tmp_path)
    with pytest.raises(TunerError, match="a module cannot hold"):
        modulefile("tcl", run, tmp_path, ["--topology=/a\nLD_PRELOAD=b"], [])
