"""Modulefiles for Environment Modules (Tcl) and Lmod (Lua).

Loading runs a shell script that prints the job's settings, and notes what it changed in a variable
of its own. Unloading reads only that note, so it works after the job or the run's folder has gone.
Installed modulefiles outlive a release: `settings_for_module` must keep its format.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.installation import InstalledMpi
from benchmarks.launch.commands import module_command
from benchmarks.preload.guard import BEFORE
from topology.errors import TunerError
from tuner.export.publish import LASTING_PATTERN
from tuner.job_settings import JobSettings
from tuner.library import ENV_SCRIPT, NextJob
from tuner.run import Run

_TCL = """\
#%Module5.1
module-whatis @WHATIS@
proc ModulesHelp {} {
    puts stderr @HELP@
}
@REQUIRES@
set script @SCRIPT@
set note @NOTE@

set settings {}
if {[module-info mode load]} {
    set settings [split [exec /bin/sh -c $script 2>@stderr] "\\n"]
} elseif {[module-info mode remove] && [info exists env($note)]} {
    set settings [split $env($note) :]
}
foreach setting $settings {
    regexp {^(\\w+)(\\+?)=(.*)$} $setting -> name prepends value
    if {$prepends eq "+"} {
        prepend-path $name $value
    } else {
        pushenv $name $value
    }
}
setenv $note [join $settings :]
"""

_LUA = """\
whatis(@WHATIS@)
help(@HELP@)
@REQUIRES@
local script = @SCRIPT@
local note = @NOTE@

local settings = ""
if mode() == "load" then
    local output = subprocess("(" .. script .. ") && echo done")
    settings = (output:match("^(.*)done\\n?$") or LmodError("tuner env failed")):gsub("\\n", ":")
elseif mode() == "unload" then
    settings = os.getenv(note) or ""
end
for name, prepends, value in settings:gmatch("([%w_]+)(%+?)=([^:]*)") do
    if prepends == "+" then
        prepend_path(name, value)
    else
        pushenv(name, value)
    end
end
setenv(note, settings)
"""


def modulefile(
    language: str, run: Run, lasting: Path, options: Sequence[str], requires: Sequence[str]
) -> str:
    """Return a "tcl" or "lua" modulefile for the run, whose export is in `lasting`.

    It runs `tuner env` with these options, and `requires` these modules.
    """
    _refuse(word for word in (str(run.folder), *options, *requires) if not word.isprintable())
    quoted, template = (_tcl_text, _TCL) if language == "tcl" else (_lua_text, _LUA)
    script = "\n".join(_script(run, lasting, options))
    library = run.library.mpi.installed if run.library.mpi else run.setup.environment["library"]
    whatis = f"Collectives tuned by mpi-tuner for {library}"
    prerequisite = "prereq {}\n" if language == "tcl" else "prereq({})\n"
    parts = {
        "WHATIS": quoted(f"{whatis}, on {_layouts(run)} (nodes x ranks per node)"),
        "HELP": quoted("\n".join(_help(run, whatis, requires))),
        "REQUIRES": "".join(prerequisite.format(quoted(name)) for name in requires),
        "SCRIPT": quoted(script),
        "NOTE": quoted(f"MPI_TUNER_MODULE_{hashlib.sha256(script.encode()).hexdigest()[:8]}"),
    }
    return re.sub("@([A-Z]+)@", lambda match: parts[match[1]], template)


def loaded_modules_of(installed: InstalledMpi) -> list[str]:
    """Return the loaded modules whose names say that they provide this MPI."""
    release = re.compile(rf"(mpi|mvapich).*(?<![\d.]){re.escape(installed.release)}(?!\d)", re.I)
    return list(filter(release.search, os.environ.get("LOADEDMODULES", "").split(":")))


def settings_for_module(settings: JobSettings) -> str:
    """Return a line for each setting: `NAME=value` to set, and `NAME+=entry` to prepend."""
    lines = [f"{name}={value}" for name, value in settings.variables.items()]
    for name, entries in settings.prepended.items():
        lines += [f"{name}+={entry}" for entry in reversed(entries.split(":"))]
    _refuse(line for line in lines if ":" in line or not line.isprintable())
    return "".join(f"{line}\n" for line in lines)


def _layouts(run: Run) -> str:
    plan = run.result.plan
    covered = dict.fromkeys(rule.layouts for rule in plan.without(plan.pins).rules)
    return ", ".join(covered or map(str, run.setup.shapes))


def _help(run: Run, whatis: str, requires: Sequence[str]) -> Iterator[str]:
    collectives = dict.fromkeys(rule.collective for rule in run.result.plan.rules)
    yield f"{whatis}."
    yield f"Load this inside the job, after {', '.join(requires) or 'the library'}."
    yield "Programs need no change. Floating-point sums may round differently."
    yield ""
    if run.library_path:
        yield f"Library:     {run.library_path}"
    yield f"Collectives: {', '.join(collectives) or 'none'}"
    yield f"Layouts:     {_layouts(run)} (nodes x ranks per node)"
    yield f"Report:      {run.folder / 'report.html'}"


def _script(run: Run, lasting: Path, options: Sequence[str]) -> Iterator[str]:
    """Yield lines that ask the tuner or, for a user who cannot, print what suits any job."""
    tuner = module_command("tuner")
    asking = shlex.join([*tuner, "env", str(run.folder), *options, "--for-module"])
    yield f"if {shlex.join([*tuner, '--version'])} >/dev/null 2>&1; then exec {asking}; fi"
    yield "say() { printf 'mpi-tuner: %s\\n' \"$1\" >&2; }"
    unreadable = shlex.quote(f"cannot read {lasting}")
    yield f"[ -r {shlex.quote(str(lasting / ENV_SCRIPT))} ] || {{ say {unreadable}; exit 1; }}"
    if run.library.mpi:
        yield from _library_checks(run.library.mpi.installed)
    if run.result.plan.pins or run.result.plan.in_selector:
        yield "say 'pins and the selector are left out, since you cannot run the tuner'"
    settings = run.library.job_settings(run.result, lasting, NextJob(is_any=True))
    for line in settings_for_module(settings).splitlines():
        name = line.partition("=")[0]
        # What the export replaces is the job's own, unless it is another export's.
        replaced = f'"{name}=${{{name.removeprefix(BEFORE)}##*/{LASTING_PATTERN}/*}}"'
        yield f"printf '%s\\n' {replaced if name.startswith(BEFORE) else shlex.quote(line)}"


def _library_checks(tuned: InstalledMpi) -> Iterator[str]:
    """Yield lines that set nothing under another MPI, and warn if the tuned one has changed."""
    if banner := {"MPICH": "HYDRA", "Open MPI": "Open"}.get(tuned.name):
        series = shlex.quote(" " + ".".join(tuned.release.split(".")[:2]))
        own = shlex.quote(str(tuned.path.parent.parent / "bin" / "mpiexec"))
        other = shlex.quote(f"nothing is set, since the mpiexec on PATH is not of {tuned}")
        yield f"case $(command -v mpiexec) in {own} | '' | /usr/bin/* | /bin/*) ;;"
        yield f"*) case $(mpiexec --version 2>&1 | head -2) in *{banner}*{series}*) ;;"
        yield f"   *HYDRA* | *'Open MPI'* | *OpenRTE*) say {other}; exit ;; esac ;; esac"
    changed = shlex.quote(f"{tuned.path} has changed since it was tuned; have it tuned again")
    digest = f"$(sha256sum {shlex.quote(str(tuned.path))} 2>&1)"
    yield f"case {digest} in *{shlex.quote(tuned.build)}*) ;; *) say {changed} ;; esac"


def _refuse(texts: Iterable[str]) -> None:
    for text in texts:
        raise TunerError(f"a module cannot hold {text!r}", "use a printable path without a colon")


def _tcl_text(text: str) -> str:
    return '"' + re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", text) + '"'


def _lua_text(text: str) -> str:
    return '"' + re.sub(r'[\\"\n]', r"\\\g<0>", text) + '"'
