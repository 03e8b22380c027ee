"""The shell lines that take an export back."""

import shlex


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
