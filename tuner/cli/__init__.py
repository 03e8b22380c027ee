"""Run the `tuner` command. Its modules import their work late, so that --help answers at once."""

import logging
import os
import signal
import sys
from importlib import import_module

import click

from topology.errors import TunerError, suggest
from tuner.cli.output import note, warn, wrap
from tuner.messages import log

# Each command is the attribute `command` of the module with the same name.
_COMMANDS = (
    "audit",
    "record",
    "search",
    "extend",
    "verify",
    "export",
    "env",
    "report",
    "submit",
    "doctor",
    "topology",
    "trees",
    "check",
    "explain",
    "diff",
    "nccl",
)


class _LateGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            ctx.fail(f"there is no command '{cmd_name}'; {suggest(cmd_name, _COMMANDS)}")
        command: click.Command = import_module(f"tuner.cli.{cmd_name}").command
        return command


@click.group(cls=_LateGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mpi-tuner")
def cli() -> None:
    """Find the fastest MPI collective algorithms for a cluster, and prove the gain.

    \b
    Examples:
      salloc -N16 tuner audit
      tuner search --coll allreduce --nodes 16
      salloc -N16 tuner search --coll allreduce,bcast --nodes 16
      eval "$(tuner env tuner-out)"
    """


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


def _end(signal_number: int, frame: object) -> None:
    """Exit by an exception, so that every launch is ended and the store is closed."""
    signal.signal(signal_number, signal.SIG_IGN)
    note("Interrupted. A search resumes when the same command is run again.")
    sys.exit(128 + signal_number)


def main() -> None:
    log.addHandler(_Notes())
    log.setLevel(logging.INFO)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # nohup's choice to ignore it stands
            signal.signal(ending, _end)
    try:
        cli(prog_name="tuner")
    except TunerError as error:
        _fail(str(error))
    except OSError as error:  # standard output may lead to a full disk
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes it again
        _fail(f"{error.filename or 'the output'}: {error.strerror}")


def _fail(message: str) -> None:
    """Print the error and exit. It is wrapped only on a terminal, so that logs can be searched."""
    for line in f"error: {message}".splitlines():
        click.echo(wrap(line, "  ") if sys.stderr.isatty() else line, err=True)
    sys.exit(2)
