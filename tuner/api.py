"""Define the functions that the `tuner` package exports."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from topology.files import write_whole
from topology.model import Topology
from topology.sources import load_topology as _load_topology
from tuner.clock import Clock
from tuner.extend import Order, extend
from tuner.libraries import for_loaded_mpi, open_run
from tuner.pipeline.audit import audit_into_folder
from tuner.pipeline.audit_request import audit_request
from tuner.pipeline.tune import tune_into_folder
from tuner.report.cliffs import audit_json
from tuner.report.summary import summary_of
from tuner.request import parse_budget_s, parse_machine
from tuner.workload.scope import search_request

File = str | os.PathLike[str]
Items = str | int | Iterable[str | int]


def load_topology(path: File) -> Topology:
    """Read a topology in any format that `tuner topology show` reads."""
    return _load_topology(Path(path))


def run_search(
    coll: str | Iterable[str] | None = None,
    nodes: Items | None = None,
    *,
    out: File = "tuner-out",
    ppn: Items | None = None,
    sizes: Items | None = None,
    topology: Topology | File | None = None,
    backend: str | None = None,
    hosts: str | Iterable[str] | None = None,
    launcher: str | None = None,
    profile: File | None = None,
    budget: str | float | None = None,
    seed: int = 0,
    sampler: str | BaseSampler = "model",
    pruner: BasePruner | None = None,
    thread_level: str | None = None,
    calls: File | Iterable[File] | None = None,
    base: File | None = None,
    pin: bool = True,
    assume_commutative: bool = False,
    assume_no_spawn: bool = False,
    assume_contiguous: bool = False,
    selector: bool = False,
    assume_same_datatype: bool = False,
) -> dict[str, Any]:
    """Do what `tuner search` does, and return what it writes to summary.json."""
    clock = Clock()
    loaded = topology if isinstance(topology, Topology) else None
    search = search_request(
        coll=_listed(coll),
        nodes=_listed(nodes),
        ppn=_listed(ppn),
        sizes=_listed(sizes),
        budget=None if budget is None else str(budget),
        seed=seed,
        sampler=sampler if isinstance(sampler, str) else "model",
        out=Path(out),
        no_pin=not pin,
        assume_commutative=assume_commutative,
        assume_no_spawn=assume_no_spawn,
        assume_contiguous=assume_contiguous,
        assume_same_datatype=assume_same_datatype,
        selector=selector,
        base=_path(base),
        calls=_paths(calls or ()),
        thread_level=thread_level,
        **_machine(topology, backend, hosts, launcher, profile),
    )
    with search as parsed, clock.running(parsed.budget_s):
        request = replace(parsed, topology=loaded, sampler=sampler, pruner=pruner)
        return summary_of(tune_into_folder(*for_loaded_mpi(request), clock))


def run_audit(
    coll: str | Iterable[str] | None = None,
    nodes: int | None = None,
    *,
    out: File | None = None,
    ppn: int | None = None,
    sizes: Items | None = None,
    topology: Topology | File | None = None,
    backend: str | None = None,
    hosts: str | Iterable[str] | None = None,
    launcher: str | None = None,
    profile: File | None = None,
    budget: str | float | None = None,
    min_speedup: float | None = None,
    thread_level: str | None = None,
    calls: File | Iterable[File] | None = None,
    base: File | None = None,
    selector: bool = True,
    assume_commutative: bool = False,
    assume_contiguous: bool = False,
    assume_same_datatype: bool = False,
) -> dict[str, Any]:
    """Do what `tuner audit` does, and return what it prints with --json."""
    clock = Clock()
    loaded = topology if isinstance(topology, Topology) else None
    audit = audit_request(
        out=_path(out),
        no_selector=not selector,
        min_speedup=min_speedup,
        calls=_paths(calls or ()),
        coll=_listed(coll),
        nodes=_listed(nodes),
        ppn=_listed(ppn),
        sizes=_listed(sizes),
        budget=None if budget is None else str(budget),
        base=_path(base),
        assume_commutative=assume_commutative,
        assume_contiguous=assume_contiguous,
        assume_same_datatype=assume_same_datatype,
        thread_level=thread_level,
        **_machine(topology, backend, hosts, launcher, profile),
    )
    with audit as asked, clock.running(asked.search.budget_s):
        kind, request = for_loaded_mpi(replace(asked.search, topology=loaded))
        return audit_json(*audit_into_folder(kind, request, asked, clock))


def extend_tuning(
    folder: File,
    *,
    out: File | None = None,
    budget: str | float | None = None,
    nodes: int | None = None,
    ppn: int | None = None,
    hosts: str | Iterable[str] | None = None,
    topology: File | None = None,
    launcher: str | None = None,
    profile: File | None = None,
) -> dict[str, Any]:
    """Do what `tuner extend` does, and return what it prints with --json."""
    clock = Clock()
    machine = parse_machine(**_machine(topology, None, hosts, launcher, profile))
    budget_s = None if budget is None else parse_budget_s(str(budget))
    return extend(Order(Path(folder), _path(out), budget_s, nodes, ppn, machine), clock).json


def export_tuning(folder: File, output: File | None = None) -> str:
    """Rebuild a run's tuning file from its store, and write it to `output` if that is given."""
    run = open_run(Path(folder))
    text = run.export.texts[run.library.tuning_file]
    if output:
        write_whole(Path(output), text)
    return text


def _machine(
    topology: Topology | File | None,
    backend: str | None,
    hosts: str | Iterable[str] | None,
    launcher: str | None,
    profile: File | None,
) -> dict[str, Any]:
    return {
        "topology": None if isinstance(topology, Topology) else _path(topology),
        "backend": backend,
        "hosts": _listed(hosts),
        "launcher": launcher,
        "profile": _path(profile),
    }


def _listed(items: Items | None) -> str | None:
    if items is None:
        return None
    return str(items) if isinstance(items, str | int) else ",".join(map(str, items))


def _paths(files: File | Iterable[File]) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)
