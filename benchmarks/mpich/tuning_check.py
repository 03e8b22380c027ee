"""Whether a library does what a tuning file says."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson

from algorithms.mpich.cvars import PREFIX
from benchmarks.launch.commands import module_command
from benchmarks.launch.launchers import Launcher
from benchmarks.launch.starting import run_launch
from benchmarks.sonames import loadable
from topology.errors import TunerError
from topology.placement import Shape
from tuning_json.mpich.builtin import Layer, read_builtin

_PIECES_COMMAND = module_command("benchmarks.worker.pieces")
_HOW_EACH_REDUCES = {"ring": "in pieces", "recursive_doubling": "whole"}


def honours_tuning_file(
    library: Path,
    launcher: Launcher,
    hosts: Sequence[str],
    environment: Mapping[str, str],
    folder: Path,
) -> bool:
    """Two ranks run under a file for each of two algorithms. They must be able to read `folder`."""
    builtin = read_builtin(library)
    shape = Shape(2) if len(hosts) > 1 else Shape(1, 2)
    words = [*launcher.command(shape, hosts[:2]), *_PIECES_COMMAND]
    for algorithm, expected in _HOW_EACH_REDUCES.items():
        leaf: dict[str, object] = {f"algorithm=MPIR_Allreduce_intra_{algorithm}": {}}
        tree = orjson.loads(builtin.mpir) | {"collective=allreduce": leaf}
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".check-", buffering=0) as file:
            file.write(builtin.with_layer(Layer.MPIR, orjson.dumps(tree).decode()).mpir.encode())
            under_file = {**loadable(library, environment), PREFIX + Layer.MPIR.cvar: file.name}
            job = run_launch(words, under_file, shape.ranks)
        if job.failure:
            raise TunerError(
                f"a job under a tuning file failed ({job.failure})",
                f"check that the ranks can read {folder}",
            )
        if not job.answers.is_ready or job.answers.take() != expected:
            return False
    return True
