"""NCCL and RCCL as a `Library`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from benchmarks.nccl.plugin import build_plugin
from topology.units import format_size
from tuner.job_settings import JobSettings
from tuner.libraries.nccl.export import FORCING_VARIABLES, PLUGIN_NAME, variables_of
from tuner.libraries.nccl.runner import NcclRunner
from tuner.libraries.nccl.survey import survey
from tuner.library import ENV_SCRIPT, Export, Library, NextJob
from tuner.messages import log
from tuner.plan import Plan
from tuner.request import Request
from tuner.storage.records import NCCL_SETUP, NcclSetup, Result, Setup
from tuner.storage.store import Store
from tuner.validation.statistics import is_slower
from tuning_json.nccl import FILE_NAME, format_csv


@dataclass(frozen=True)
class Nccl(Library):
    setup: Setup
    nccl: NcclSetup

    tuning_file = FILE_NAME
    exported_names = (FILE_NAME, PLUGIN_NAME, ENV_SCRIPT)

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> NcclRunner:
        site = survey(request, open_store())
        return NcclRunner(cls(site.setup, site.nccl), site, request.out)

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        return cls(setup, nccl) if (nccl := store.last(NCCL_SETUP)) else None

    def export(self, plan: Plan, folder: Path) -> Export:
        nccl, source = self.nccl, self.setup.source
        script = f"# mpi-tuner: {nccl.flavour.upper()}, from {source} times.\n"
        script += JobSettings(variables_of(self.setup, plan, folder)).shell_lines()
        rows = format_csv(plan.rules, nccl.flavour, source, nccl.node_counts)
        plugin = {PLUGIN_NAME: build_plugin} if plan.rules else {}
        return Export({FILE_NAME: rows, ENV_SCRIPT: script}, plugin, bool(plugin))

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        if not result.verified:
            log.warning(f"{folder} is unverified: no launch has run under its file")
        if mode := self.setup.environment.get("GPU mode"):
            log.info(f"The file is for GPUs in {mode}.")
        if foreign := [name for name in FORCING_VARIABLES if name in os.environ]:
            log.warning(f"the inherited {', '.join(foreign)} would override the tuning; unset them")
        return JobSettings(variables_of(self.setup, result.plan, folder, os.environ))

    def remarks(self, result: Result) -> list[str]:
        if not result.plan.rules:
            return []
        texts = [
            f"{row.collective}: {format_size(row.size_bytes)} on {row.shape} has no rule, yet is "
            f"slower under the file ({row.speedup.ratio:.2f}x)."
            for row in result.rows
            if row.route == "default" and row.speedup.high < 1 and is_slower(row.speedup)
        ]
        if self.nccl.has_own_tuner and self.nccl.flavour == "rccl":
            texts.append("export: the plugin displaces any tuning file that came with RCCL.")
        return texts
