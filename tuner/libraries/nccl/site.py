"""A GPU cluster as a site: timing NCCL there, and reading its choices from its log."""

import shutil
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import JobLost, Point, Source
from benchmarks.launch.commands import source_script
from benchmarks.launch.scheduled_job import ScheduledJob
from benchmarks.nccl.evaluator import NcclEvaluator
from benchmarks.nccl.plugin import build_plugin
from benchmarks.nccl.programs import Programs, sweeps_over
from topology.errors import TunerError
from topology.files import scratch_folder, write_whole
from topology.placement import Shape
from tuner.libraries.nccl.export import PLUGIN_NAME, variables_to_read
from tuner.storage.records import NcclSetup, Setup
from tuning_json.nccl import FILE_NAME, MAX_BYTES, format_csv
from tuning_json.table import Rule


@dataclass(frozen=True)
class GpuSite:
    programs: Programs
    setup: Setup
    nccl: NcclSetup
    channels: Mapping[Shape, int | None]
    # How long the default's launches take, by which all evaluators tell a hang.
    _default_s: dict[tuple[Shape, str], float] = field(default_factory=dict)

    source = Source.MEASURED

    @property
    def allocation(self) -> ScheduledJob:
        return self.programs.allocation

    def evaluator(
        self,
        folder: Path,
        script: Path | None = None,
        route_of: Callable[[Point], Hashable] | None = None,
    ) -> NcclEvaluator:
        variables, ask = (
            _set_by(script) if script else {},
            partial(asking_by_file, self.nccl, folder),
        )
        return NcclEvaluator(
            self.programs, self.setup.sizes, variables, ask, default_s=self._default_s
        )

    def choices(self, script: Path, collective: str, shape: Shape) -> dict[int, Candidate]:
        """Return what the library runs at each size under the script's settings."""
        choices: dict[int, Candidate] = {}
        for sweep in set(sweeps_over(self.setup.sizes).values()):
            with suppress(JobLost):  # verification meets the same failure, and records it
                _, trace = self.programs.trace(collective, shape, sweep, _set_by(script))
                if not trace.rows_read:
                    raise TunerError(
                        "the tuner plugin did not read the file; let the ranks see the run's "
                        "folder, and run the command again"
                    )
                choices |= trace.choices
        return choices


def _set_by(script: Path) -> dict[str, str]:
    return {name: value for name, value in source_script(script, {}).items() if "TUNER" in name}


@contextmanager
def asking_by_file(
    nccl: NcclSetup, folder: Path, candidate: Candidate, shape: Shape
) -> Iterator[Mapping[str, str]]:
    """Variables can force what a file cannot get, such as LL128 on links where it is unsafe."""
    rule = Rule(candidate, shape.nodes, shape.nodes, shape.ppn, 0, MAX_BYTES)
    with scratch_folder(folder) as scratch:
        text = format_csv([rule], nccl.flavour, "no", nccl.node_counts)
        write_whole(scratch / FILE_NAME, text)
        shutil.copy(build_plugin(), scratch / PLUGIN_NAME)
        yield variables_to_read(scratch)
