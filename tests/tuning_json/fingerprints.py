"""Observes which algorithm real MPICH runs: see fingerprints.c."""

import re
from dataclasses import dataclass
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.mpich.cvars import PREFIX, switchable_cvars
from tests.programs import build_program, launch
from tuning_json.mpich.builtin import Layer
from tuning_json.mpich.calls import Operation

COMMS = ("world", "even ranks", "all but two", "even ranks first", "self")


@dataclass(frozen=True)
class Probe:
    collective: str
    size_bytes: int
    comm: str = "world"
    operation: Operation = Operation.BUILT_IN
    forced: Candidate | None = None


def run_probes(library, shape, trees, probes, folder, thread_level="single", **cvars):
    """Return the finished process. With no trees, MPICH uses its own."""
    lines = []
    for probe in probes:
        settings = switchable_cvars(probe.forced) if probe.forced else {}
        words = [probe.collective, COMMS.index(probe.comm), list(Operation).index(probe.operation)]
        words += [probe.size_bytes, len(settings)]
        words += [f"{PREFIX}{name} {library.encode(name, v)}" for name, v in settings.items()]
        lines.append(" ".join(map(str, words)))
    (folder / "script").write_text("\n".join(lines))
    cvars["POSIX_NUM_COLLS_THRESHOLD"] = 0  # release_gather from the first call on
    cvars |= {"ALLREDUCE_TREE_TYPE": "kary", "IREDUCE_TREE_TYPE": "kary"}  # read only at the start
    for layer in Layer if trees else ():
        (folder / layer).write_text(trees.text(layer))
        cvars[layer.cvar] = folder / layer
    program = build_program(library.program("mpicc"), Path(__file__).with_suffix(".c"))
    environment = {PREFIX + name: value for name, value in cvars.items()}
    return launch(library, shape, environment, [program, thread_level, "script"], folder)


def fingerprints(library, shape, trees, probes, folder, thread_level="single", **cvars):
    result = run_probes(library, shape, trees, probes, folder, thread_level, **cvars)
    found = re.findall(r"fingerprint (\w+)", result.stdout)
    assert (result.returncode, len(found)) == (0, len(probes)), result.stderr[:300]
    return dict(zip(probes, found, strict=True))
