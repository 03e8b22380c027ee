"""The shell lines that apply a run, and those that take it back."""

import shlex

from tuner.libraries.mpich.export import files_of
from tuner.libraries.mpich.script import ENV_SCRIPT
from tuner.libraries.nccl import export as nccl
from tuner.run import Run


def script_of(run: Run) -> str:
    setup, plan = run.setup, run.result.plan
    if setup.mpich:
        return files_of(setup, plan, run.folder)[ENV_SCRIPT]
    target = run.store.last(nccl.TARGET)
    return nccl.files_of(target, plan, setup.source, run.folder)[ENV_SCRIPT] if target else ""


def undo_lines(script: str) -> list[str]:
    """A variable that the script adds to keeps its other entries."""
    names, removals = [], []
    for word in shlex.split(script, comments=True):
        name, is_assignment, value = word.partition("=")
        entry = value.removesuffix(f"${{{name}:+:${name}}}")
        if entry != value:
            others = f"printenv {name} | tr : '\\n' | grep -vxF {shlex.quote(entry)} | paste -sd: -"
            removals.append(f'export {name}="$({others})"')
        elif is_assignment:
            names.append(name)
    return [*(f"unset {name}" for name in names), *removals]
