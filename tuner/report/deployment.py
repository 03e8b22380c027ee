"""The shell lines that take an export back."""

import shlex
from pathlib import PurePath


def undo_lines(script: str) -> list[str]:
    """Return the lines. A variable that the script adds to keeps its other entries."""
    lines = []
    for line in script.splitlines():
        if not line.lstrip().startswith("export "):
            continue
        name, _, value = shlex.split(line)[1].partition("=")
        entry = value.removesuffix(f"${{{name}:+:${name}}}")
        if entry == value:
            lines.append(f"unset {name}")
            continue
        # Jobs are pointed at lasting copies, which lie below the folder that this script names.
        ours = PurePath(entry).name if entry.endswith(".so") else entry
        others = f"printenv {name} | tr : '\\n' | grep -vF {shlex.quote(ours)} | paste -sd: -"
        lines.append(f'export {name}="$({others})"')
    return list(dict.fromkeys(lines))
