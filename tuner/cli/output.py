"""Results go to standard output; notes and warnings go to standard error."""

import shutil
import textwrap
from collections.abc import Sequence

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_json(value: object) -> None:
    import orjson

    click.echo(orjson.dumps(value, default=str, option=orjson.OPT_INDENT_2))


def wrap(text: str, indent: str = "") -> str:
    """Paths and flags are never split, so that they can be copied."""
    width = min(100, shutil.get_terminal_size().columns)
    return textwrap.fill(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def note(text: str) -> None:
    click.echo(wrap(text, "  "), err=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> None:
    """`align` has a `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True))
        click.echo("  ".join(cells).rstrip())
