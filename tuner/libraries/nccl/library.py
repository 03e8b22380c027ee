"""NCCL and RCCL as a `Library`."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Self

from algorithms.candidate import Delivery
from algorithms.nccl import candidates, suits, without_channels
from benchmarks.nccl.plugin import build_plugin
from topology.placement import Shape
from topology.units import format_size
from tuner.export.publish import exported
from tuner.job_settings import JobSettings
from tuner.libraries.nccl.site import FORCING_VARIABLES, PLUGIN_NAME, GpuSite, survey, variables_of
from tuner.library import ENV_SCRIPT, AnySite, Export, Library, NextJob
from tuner.messages import log
from tuner.plan import Plan
from tuner.request import Policy, Request
from tuner.search.problem import Candidates, Cell
from tuner.storage.records import NCCL_SETUP, NcclSetup, Result, Setup
from tuner.storage.store import Store
from tuner.validation.statistics import is_slower
from tuning_json.nccl import FILE_NAME, format_csv
from tuning_json.table import Rule


@dataclass(frozen=True)
class Nccl(Library):
    mpi: None = field(default=None, init=False)
    nccl: NcclSetup
    # What a survey adds: each layout's own channel count, and the variables that allow algorithms.
    channels: Mapping[Shape, int | None] = field(default_factory=dict, compare=False)
    environment: Mapping[str, str] = field(default_factory=dict, compare=False)

    tuning_file = FILE_NAME
    exported_names = (FILE_NAME, PLUGIN_NAME, ENV_SCRIPT)
    launches_to_follow = 1

    @classmethod
    def survey(cls, request: Request, open_store: Callable[[], Store]) -> tuple[Self, AnySite]:
        site = survey(request, open_store())
        return cls(site.setup, site.nccl, site.channels, site.programs.environment), site

    @classmethod
    def stored_in(cls, store: Store, setup: Setup) -> Self | None:
        return cls(setup, nccl) if (nccl := store.last(NCCL_SETUP)) else None

    def candidates(self, collective: str, cell: Cell, policy: Policy) -> Candidates:
        flavour, channels = self.nccl.flavour, self.channels.get(cell.shape)
        offered = candidates(collective, flavour, cell.shape, channels, self.environment)
        return {each: Delivery.FILE for each in offered if suits(each, cell.size_bytes)}

    def followed(self, plan: Plan, tuned: Collection[str], site: AnySite, folder: Path) -> Plan:
        """Keep the rules that the library's log shows it to follow under the exported file."""
        assert isinstance(site, GpuSite)
        with exported(self, plan, folder) as scratch:
            choices_under = cache(partial(site.choices, scratch / ENV_SCRIPT))

            def is_followed(rule: Rule) -> bool:
                choices = choices_under(rule.collective, Shape(rule.min_nodes, rule.ppn))
                ran = {c for size, c in choices.items() if rule.min_bytes <= size <= rule.max_bytes}
                return not ran or without_channels(rule.candidate) in ran

            return plan.where(is_followed)

    def export(self, plan: Plan, folder: Path) -> Export:
        nccl, source = self.nccl, self.setup.source
        script = f"# mpi-tuner: {nccl.flavour.upper()}, from {source} times.\n"
        script += JobSettings(variables_of(self.setup, plan, folder)).shell_lines()
        rows = format_csv(plan.rules, nccl.flavour, source, nccl.node_counts)
        plugin = {PLUGIN_NAME: build_plugin} if plan.rules else {}
        return Export({FILE_NAME: rows, ENV_SCRIPT: script}, plugin, bool(plugin))

    def job_settings(self, result: Result, folder: Path, job: NextJob) -> JobSettings:
        if not result.verified:
            log.warning("the run is unverified: no launch has run under its file")
        if mode := self.setup.environment.get("GPU mode"):
            log.info(f"The file is for GPUs in {mode}.")
        if foreign := [name for name in FORCING_VARIABLES if name in os.environ]:
            log.warning(f"the inherited {', '.join(foreign)} would override the tuning; unset them")
        return JobSettings(variables_of(self.setup, result.plan, folder, os.environ))

    def remarks(self, result: Result) -> Iterator[str]:
        if not result.plan.rules:
            return
        for row in result.rows:
            if row.route is Delivery.DEFAULT and row.speedup.high < 1 and is_slower(row.speedup):
                yield (
                    f"{row.collective}: {format_size(row.size_bytes)} on {row.shape} has no rule, "
                    f"yet is slower under the file ({row.speedup.ratio:.2f}x)."
                )
        if self.nccl.has_own_tuner and self.nccl.flavour == "rccl":
            yield "export: the plugin displaces any tuning file that came with RCCL."
