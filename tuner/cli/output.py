"""Results go to standard output; notes and warnings go to standard error."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import click

_NARROWEST_COLUMN = 24
# Paths and flags are never split, so that they can be copied.
_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_json(value: object) -> None:
    import orjson

    click.echo(orjson.dumps(value, default=str, option=orjson.OPT_INDENT_2))


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _width(), subsequent_indent=indent, **_WHOLE_WORDS)


def say(text: str, indent: str = "  ") -> None:
    """Print a result, wrapped to the terminal, with its later lines indented."""
    click.echo(wrap(text, indent))


def _width() -> int:
    return min(120, shutil.get_terminal_size().columns)


def note(text: str) -> None:
    # A progress bar puts its own stream in sys.stderr, which click.echo would go round.
    print(wrap(text, "  "), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> None:
    """Print a table whose last column may wrap. `align` has a `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        *cells, last = (f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True))
        lead = "".join(f"{cell}  " for cell in cells)
        room = max(_NARROWEST_COLUMN, _width() - len(lead))
        lines = textwrap.wrap(last, room, subsequent_indent="  ", **_WHOLE_WORDS)
        click.echo((lead + f"\n{' ' * len(lead)}".join(lines)).rstrip())
