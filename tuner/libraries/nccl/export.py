"""A plan as the tuner CSV, and the shell lines that put it into effect."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from topology.errors import TunerError
from topology.placement import Shape
from tuner.libraries.mpich.export import publish
from tuner.libraries.mpich.script import ENV_SCRIPT
from tuner.messages import log
from tuner.pipeline.deliver import describe, restore
from tuner.plan import Plan
from tuner.run import Run
from tuner.storage.store import Kind
from tuning_json.nccl import FILE_NAME, FILE_VARIABLE, PLUGIN_VARIABLE, Flavour, format_csv
from tuning_json.table import Rule

EXAMPLE_PLUGIN = "libnccl-tuner-example.so"  # as NCCL builds it; found on the loader's path
FORCING_VARIABLES = ("NCCL_ALGO", "NCCL_PROTO", "RCCL_OVERRIDE_ALGO", "RCCL_OVERRIDE_PROTO")


@dataclass(frozen=True)
class Target:
    """Who reads the file."""

    library: Flavour
    plugin: str | None = None  # None for NCCL's example plugin by name, or RCCL's own tuner
    own_choices: tuple[Rule, ...] = ()  # what the library does with no file
    node_counts: tuple[tuple[Shape, int], ...] = ()  # as the library counts them

    def variables(self, file: Path) -> dict[str, str]:
        plugin = self.plugin or (EXAMPLE_PLUGIN if self.library == "nccl" else None)
        return ({PLUGIN_VARIABLE: plugin} if plugin else {}) | {FILE_VARIABLE: str(file)}


TARGET = Kind("nccl_target", Target)


def variables_of(target: Target, plan: Plan, folder: Path) -> Mapping[str, str]:
    """With no rule, nothing is loaded: the library is best left alone."""
    return target.variables(folder / FILE_NAME) if plan.rules else {}


def files_of(target: Target, plan: Plan, source: str, folder: Path) -> dict[str, str]:
    lines = [f"# mpi-tuner: {target.library.upper()}, from {source} times."]
    lines += [
        f"export {name}={shlex.quote(value)}"
        for name, value in variables_of(target, plan, folder).items()
    ]
    return {
        FILE_NAME: format_csv(
            plan.rules, target.own_choices, target.library, source, target.node_counts
        ),
        ENV_SCRIPT: "".join(f"{line}\n" for line in lines),
    }


def side_effects(target: Target) -> str:
    """What a file with rules changes beyond them."""
    if target.library == "rccl":
        return "the file takes the place of any tuning file that came with RCCL."
    return (
        "NCCL's plugin cannot leave a call to NCCL without cutting it to one channel, so the file "
        "also fixes the algorithm of every other size, collective and communicator, untimed. "
        "Time your application with and without it."
    )


def tuning_file(run: Run) -> str:
    return files_of_run(run)[FILE_NAME]


def deliver(run: Run) -> None:
    publish(run.folder, files_of_run(run), {})
    describe(run)


def job_lines(run: Run) -> str:
    files = restore(run, files_of_run)
    if not run.result.verified:
        log.warning(f"{run.folder} is unverified: no launch has run under its file")
    if mode := run.setup.environment.get("GPU mode"):
        log.info(f"The file is for GPUs in {mode}.")
    if foreign := [name for name in FORCING_VARIABLES if name in os.environ]:
        log.warning(f"the inherited {', '.join(foreign)} would override the tuning; unset them")
    return files[ENV_SCRIPT]


def files_of_run(run: Run) -> dict[str, str]:
    if not (target := run.store.last(TARGET)):
        raise TunerError(f"the store in {run.folder} names no library; search again")
    return files_of(target, run.result.plan, run.setup.source, run.folder)
