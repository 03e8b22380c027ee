"""Every command's help has examples, fits a terminal and loads nothing slow."""

import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from tuner.cli import cli

SLOW_TO_IMPORT = {
    "jinja2",
    "matplotlib",
    "mpi4py",
    "numpy",
    "optuna",
    "pydantic",
    "rich",
    "scipy",
    "yaml",
}


def paths_under(command, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from paths_under(command.get_command(context, name), (*path, name))


@pytest.mark.parametrize("path", list(paths_under(cli)), ids=" ".join)
def test_help_has_examples_within_80_columns(path):
    result = CliRunner().invoke(cli, [*path, "--help"], prog_name="tuner")
    assert " ".join(["tuner", *path]) in result.output.partition("Examples:")[2]
    assert [line for line in result.output.splitlines() if len(line) > 80] == []


def test_listing_the_commands_imports_nothing_slow():
    words = [sys.executable, "-X", "importtime", "-m", "tuner", "--help"]
    report = subprocess.run(words, capture_output=True, text=True, check=True, timeout=60).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "tuner.cli.queueing" in imported
    assert not imported & SLOW_TO_IMPORT
