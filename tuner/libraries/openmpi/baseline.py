"""What a search must beat and an export must keep: the rules that the site's own jobs follow."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from algorithms.openmpi.variables import PREFIX, file_parameter
from benchmarks.openmpi.installation import InstalledOpenMpi
from benchmarks.openmpi.parameters import Parameters, choosing_variables
from topology.errors import TunerError
from tuner.libraries.openmpi.rules_files import UsersRules
from tuner.messages import log
from tuner.request import Request
from tuner.storage.records import OPENMPI_SETUP, OpenMpiBase, OpenMpiSetup
from tuner.storage.store import FILE_NAME, Store
from tuning_json.openmpi.resolve import Files
from tuning_json.openmpi.rules import Component
from tuning_json.openmpi.syntax import parse
from tuning_json.users_file import UsersFile


def base_of(
    parameters: Parameters,
    environment: Mapping[str, str],
    request: Request,
    open_store: Callable[[], Store],
) -> OpenMpiBase:
    """Return the files that the parameters name, with --base in place of its component's.

    The export in --out is what the search is to replace, so the base that it holds counts instead.
    """
    given = [_loadable("--base", request.base)] if request.base else []
    texts = {str(file.component): file.text for file in given}
    replaced = []
    for component, path in parameters.rules_files.items():
        name = file_parameter(component)
        if path.resolve().is_relative_to(request.out.resolve()):
            log.warning(f"measuring without the inherited {name}, which is this run's own export")
            stored = open_store().last(OPENMPI_SETUP)
            if stored and component in stored.base.texts:
                texts.setdefault(component, stored.base.texts[component])
        elif component in texts:
            replaced += [file.text for file in [UsersRules.at(path)] if file]
        elif (file := _loadable(name, path)).component != component:
            raise TunerError(f"{name} names {path}, of another component", "correct or unset it")
        else:
            log.info(f"The baseline includes {path}, from {name}.")
            texts[component] = file.text
    return OpenMpiBase(texts, tuple(replaced), choosing_variables(environment))


def _loadable(named_by: str, path: Path) -> UsersRules:
    """Take a file that Open MPI loads with its faults, which are the site's to mend."""
    try:
        if not (file := UsersRules.of(UsersFile.read(path))):
            raise TunerError(f"{path} is a tuning file of MPICH", "give a rules file of Open MPI")
        file.loaded()
    except TunerError as error:
        raise TunerError(f"{named_by}: {error}") from error
    if any(finding.is_error for finding in file.findings()):
        log.warning(f"{path} has faults that the export will keep; see tuner check {path}")
    return file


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


def obstacles(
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
        theirs = (file := UsersRules.at(path)) and parse(file.text, component)[0]
        seen = (parse(text, component)[0] for text in (*base.texts.values(), *base.replaced))
        if theirs and theirs.sections and theirs not in (ours, *seen):
            yield path
