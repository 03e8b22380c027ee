"""Modulefiles for Environment Modules (Tcl) and Lmod (Lua).

Loading asks the tuner for the job's settings, and notes what it changed in a variable of its own.
Unloading reads only that note, so it works after the job or the run's folder has gone.
Installed modulefiles outlive a release: `settings_for_module` must keep its format.
"""

import hashlib
import re
import shlex
from collections.abc import Iterable, Sequence

from topology.errors import TunerError
from tuner.job_settings import JobSettings

_TCL = """\
#%Module5.1
module-whatis {Collective tuning from mpi-tuner; load it inside the job}

set command [list @COMMAND@]
set note @NOTE@

set settings {}
if {[module-info mode load]} {
    set settings [split [exec {*}$command 2>@stderr] "\\n"]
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
whatis("Collective tuning from mpi-tuner; load it inside the job")

local command = @COMMAND@
local note = @NOTE@

local settings = ""
if mode() == "load" then
    local output = subprocess(command .. " && echo done")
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


def modulefile(language: str, command: Sequence[str]) -> str:
    """Return a "tcl" or "lua" modulefile, whose `command` prints `settings_for_module`."""
    _refuse(word for word in command if not word.isprintable())
    line = shlex.join(command)
    note = f"MPI_TUNER_MODULE_{hashlib.sha256(line.encode()).hexdigest()[:8].upper()}"
    if language == "tcl":
        return _TCL.replace("@NOTE@", note).replace("@COMMAND@", " ".join(map(_tcl_word, command)))
    return _LUA.replace("@NOTE@", _lua_text(note)).replace("@COMMAND@", _lua_text(line))


def settings_for_module(settings: JobSettings) -> str:
    """Return a line for each setting: `NAME=value` to set, and `NAME+=entry` to prepend."""
    lines = [f"{name}={value}" for name, value in settings.variables.items()]
    for name, entries in settings.prepended.items():
        lines += [f"{name}+={entry}" for entry in reversed(entries.split(":"))]
    _refuse(line for line in lines if ":" in line or not line.isprintable())
    return "".join(f"{line}\n" for line in lines)


def _refuse(texts: Iterable[str]) -> None:
    for text in texts:
        raise TunerError(f"a module cannot hold {text!r}", "use a printable path without a colon")


def _tcl_word(text: str) -> str:
    return re.sub(r'[\\ "$;\[\]{}]', r"\\\g<0>", text)


def _lua_text(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text) + '"'
