"""Whether a library does what a rules file says."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.openmpi.catalog import SEGSIZE
from algorithms.openmpi.variables import file_variables
from benchmarks.evaluators.interface import JobLost
from benchmarks.evaluators.mpi import Launch
from benchmarks.launch.launchers import Launcher
from benchmarks.openmpi.messages import CountedCall, messages_of
from topology.errors import TunerError
from topology.placement import Shape
from tuning_json.openmpi.fences import fenced
from tuning_json.openmpi.rules import Component, RulesFile
from tuning_json.openmpi.syntax import format_rules
from tuning_json.table import Rule

_SEGMENTS, _SEGMENT_BYTES = 7, 100  # which no built-in choice would take


def honours_rules_file(
    launcher: Launcher, hosts: Sequence[str], environment: Mapping[str, str], folder: Path
) -> bool:
    """Two ranks count the segments of a bcast. They must be able to read `folder`."""
    shape, size_bytes = Shape(2) if len(hosts) > 1 else Shape(1, 2), _SEGMENTS * _SEGMENT_BYTES
    pipeline = Candidate.of("bcast", "pipeline", **{SEGSIZE: _SEGMENT_BYTES})
    rules = fenced(
        RulesFile(Component.TUNED), [Rule(pipeline, 2, 2, 1, size_bytes, size_bytes)], False
    )
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".check-", buffering=0) as file:
        file.write(format_rules(rules).encode())
        under_file = {**environment, **file_variables(Component.TUNED, file.name)}
        launch = Launch(launcher.command(shape, hosts[:2]), under_file)
        call = CountedCall("bcast", size_bytes)
        try:
            counted = messages_of(lambda: nullcontext(launch), 2, "single", [call])
        except JobLost as error:
            raise TunerError(f"a job under a rules file failed ({error})") from error
    if counted is None:
        raise TunerError(
            "this Open MPI does not count its messages, so nothing shows which algorithm ran",
            "if a parameter file sets pml, repeat its value in OMPI_MCA_pml",
        )
    return counted == [{(0, 1): (_SEGMENTS, size_bytes)}]
