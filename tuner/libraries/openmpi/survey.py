"""Getting to know a site's Open MPI, and the rules that a search must beat and an export keep."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from algorithms.openmpi.variables import PREFIX, file_parameter
from benchmarks.launch.profile import profile_environment
from benchmarks.libraries import as_kind
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.openmpi.parameters import Parameters, choosing_variables
from topology.errors import TunerError
from topology.files import errors_at, read_text
from tuner.cluster.site import Site
from tuner.messages import log
from tuner.mpi.survey import digest, site_to_search_on, surveyed
from tuner.request import Request
from tuner.storage.records import OPENMPI_SETUP, OpenMpiBase, OpenMpiSetup, Setup
from tuner.storage.store import FILE_NAME, Store
from tuning_json.openmpi.lint import lint
from tuning_json.openmpi.resolve import Files
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import component_of, parse
from tuning_json.users_file import UsersFile


def survey(
    request: Request, open_store: Callable[[], Store]
) -> tuple[Site, Setup, OpenMpiSetup, bool]:
    """Survey the site, and tell whether something outranks the rules, so that none would run."""
    site, open_store = site_to_search_on(request), cache(open_store)
    installed = as_kind(InstalledOpenMpi, site.library)
    inherited = profile_environment(site.profile, os.environ)
    for name in installed.forcing_in(inherited):
        del inherited[name]
    parameters = Parameters.of(installed.path, inherited)
    base = _base_of(parameters, inherited, request, open_store)
    installed = as_configured(installed, parameters, base)
    if obstacle := next(_obstacles(installed, parameters, request.collectives), None):
        if not request.policy.selector:
            raise TunerError(obstacle, "or search with --selector, which needs no rules")
        log.warning(f"only the selector's algorithms are searched: {obstacle}")
    baseline = digest((base.files, base.variables)) if base.files or base.variables else "built-in"
    record = partial(OpenMpiSetup, installed, base=base)
    site = replace(site, library=installed)
    return *surveyed(request, site, open_store(), OPENMPI_SETUP, record, baseline), bool(obstacle)


def _base_of(
    parameters: Parameters,
    environment: Mapping[str, str],
    request: Request,
    open_store: Callable[[], Store],
) -> OpenMpiBase:
    """Return the files that the parameters name, with --base in place of its component's.

    The export in --out is what the search is to replace, so the base that it holds counts instead.
    """
    given = [_loadable("--base", request.base)] if request.base else []
    texts = {str(file.component): file.saved for file in given}
    replaced = []
    for component, path in parameters.rules_files.items():
        name = file_parameter(component)
        if path.resolve().is_relative_to(request.out.resolve()):
            log.warning(f"measuring without the inherited {name}, which is this run's own export")
            stored = open_store().last(OPENMPI_SETUP)
            if stored and component in stored.base.texts:
                texts.setdefault(component, stored.base.texts[component])
        elif component in texts:
            if (text := _rules_text(path)) is not None:
                replaced.append(text)
        elif (file := _loadable(name, path)).component != component:
            raise TunerError(f"{name} names {path}, of another component", "correct or unset it")
        else:
            log.info(f"The baseline includes {path}, from {name}.")
            texts[component] = file.saved
    return OpenMpiBase(texts, tuple(replaced), choosing_variables(environment))


def _loadable(named_by: str, path: Path) -> UsersFile:
    """Return a file's rules if Open MPI loads them. Their other faults are the site's to mend."""
    with errors_at(named_by):
        file = UsersFile.read(path)
        if not file.component:
            raise TunerError(f"{path} is a tuning file of MPICH", "give a rules file of Open MPI")
        loaded(file)
    if any(finding.is_error for finding in lint(file.saved, file.component)):
        log.warning(f"{path} has faults that the export will keep; see tuner check {path}")
    return file


def loaded(file: UsersFile) -> RulesFile:
    """Return the rules in a user's file, unless Open MPI would not load it."""
    assert file.component
    rules, findings = parse(file.saved, file.component)
    if not rules:
        raise TunerError(f"{file.path}, {findings[-1]}")
    return rules


def _rules_text(path: Path) -> str | None:
    """Return a rules file's text as saved, or None for anything else. A pipe is left unread."""
    is_rules_file = path.is_file() and (component_of(read_text(path)) or path.suffix == ".rules")
    return path.read_bytes().decode() if is_rules_file else None


def as_configured(
    installed: InstalledOpenMpi, parameters: Parameters, base: OpenMpiBase
) -> InstalledOpenMpi:
    """Add what the site's parameters and files change about forcing an algorithm."""
    file = base.files.get(Component.HAN if installed.forcing_beats_files else Component.TUNED)
    names = (
        {each.collective for each in file.sections if file.section(each.collective)} if file else ()
    )
    return replace(
        installed,
        han_outranks_tuned=installed.han_outranks_tuned and "han" in parameters.above_tuned,
        unforceable=tuple(sorted(names)),
    )


def _obstacles(
    installed: InstalledOpenMpi, parameters: Parameters, collectives: Sequence[str]
) -> Iterator[str]:
    """Yield what would keep rules from taking effect, each with its cure."""
    above = [c for c in parameters.above_tuned if c != "han" or not installed.han_outranks_tuned]
    if above:
        cure = f"{PREFIX}coll=^{','.join(above)}"
        if "basic" in above:
            cure = f"{PREFIX}coll_tuned_priority=30, and have {PREFIX}coll allow tuned"
        yield (
            f"{' and '.join(above)} would take the calls before Open MPI's rules do; "
            f"to tune the rules, set {cure}"
        )
    for name in filter(parameters.forces, collectives if installed.forcing_beats_files else ()):
        yield (
            f"a parameter file's coll_tuned_{name}_algorithm outranks Open MPI's rules; "
            "to tune the rules, remove it"
        )


def unseen_files(openmpi: OpenMpiSetup, exported: Files, folder: Path) -> Iterator[Path]:
    """Yield the rules files of the job at hand that the export would replace, but never saw."""
    installed, base = openmpi.installed, openmpi.base
    # The run's other exports lie beside or above this one.
    run = next((each for each in (folder, *folder.parents) if (each / FILE_NAME).exists()), folder)
    if installed.path.exists():
        paths = Parameters.of(installed.path, os.environ).rules_files
    else:
        named = {each: os.environ.get(PREFIX + file_parameter(each)) for each in exported}
        paths = {each: Path(name) for each, name in named.items() if name}
    for component, ours in exported.items():
        path = paths.get(component)
        if not path or path.resolve().is_relative_to(run.resolve()):
            continue
        saved = _rules_text(path)
        theirs = parse(saved, component)[0] if saved else None
        seen = (parse(text, component)[0] for text in (*base.texts.values(), *base.replaced))
        if theirs and theirs.sections and theirs not in (ours, *seen):
            yield path
