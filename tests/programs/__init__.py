"""C programs that stand for a user's, and running them as local ranks on loopback."""

import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

from benchmarks.preload.compiler import shared_library
from benchmarks.preload.selector import AT_ONCE_VARIABLE

HERE = Path(__file__).parent
_TIMEOUT_S = 240
# What the user of --assume-commutative promises not to do.
_BROKEN_BY_AN_ALLREDUCE_PIN = ("non-commutative", "shifted-op")
# Untuned MPICH gets these reductions wrong in shared memory, so no export can be blamed for them.
_WRONG_IN_SHARED_MEMORY = ("shifted-op", "interleaved-op")


class ProgramFailed(AssertionError):
    """`kind` is "wrong result", "hang" or "crash"; `step` is such as "world allreduce sum"."""

    def __init__(self, kind, step, output):
        super().__init__(f"{kind} in '{step}'\n{output}")
        self.kind, self.step = kind, step


@functools.cache
def _build_folder():
    return tempfile.TemporaryDirectory(prefix="test-programs-")


@functools.cache
def build_program(mpicc, source):
    program = Path(tempfile.mkdtemp(dir=_build_folder().name), source.stem)
    subprocess.run(
        [mpicc, "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, source],
        check=True,
        timeout=_TIMEOUT_S,
    )
    return program


def launch(library, shape, environment, command, cwd=None, spawns=False):
    """Local ranks that the library sees as `shape`'s nodes, and that nap when idle."""
    nodes = library.pretended_nodes(shape)
    variables = os.environ | nodes | {n: str(v) for n, v in environment.items()}
    idle = shared_library([HERE.parent.parent / "benchmarks/launch/idle.c"])
    variables["LD_PRELOAD"] = f"{variables.get('LD_PRELOAD', '')} {idle}"
    variables["MPIEXEC_TIMEOUT"] = str(_TIMEOUT_S)  # Hydra ends its ranks; a kill might not
    launcher = library.emulating_launcher().command(shape, [])
    if spawns:  # Hydra refuses to spawn once it is given a binding
        at = launcher.index("-bind-to")
        del launcher[at : at + 2]
    return subprocess.run(
        [*launcher, *map(str, command)],
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TIMEOUT_S + 10,
    )


def run_awkward_calls(
    library, shape, environment, commutative_only=False, steps=(), seconds_per_step=60
):
    """Raise ProgramFailed unless every result is right. Return the finished process.

    `environment` is added to this process's. `steps` narrows the run: see awkward_calls.c.
    """
    program = build_program(library.program("mpicc"), HERE / "awkward_calls.c")
    left_out = list(_BROKEN_BY_AN_ALLREDUCE_PIN) if commutative_only else []
    if shape.ppn > 1:
        left_out += [variant for variant in _WRONG_IN_SHARED_MEMORY if variant not in steps]
    words = [*steps, *(f"-{variant}" for variant in left_out)]
    command = [program, seconds_per_step, *words]
    with tempfile.TemporaryDirectory() as folder:  # for tree dumps and core files
        result = launch(library, shape, {**environment, AT_ONCE_VARIABLE: 1}, command, folder)
    finished = re.search(rf"finished: [1-9]\d* steps on {shape.ranks} ranks", result.stdout)
    if finished and not result.returncode:
        return result
    if wrong := re.search(r"^wrong: ([^,]+).*", result.stdout, re.MULTILINE):
        raise ProgramFailed("wrong result", wrong[1], wrong[0])
    last_step = ["start", *re.findall(r"^step: (.*)", result.stdout, re.MULTILINE)][-1]
    kind = "hang" if "hang" in result.stdout.splitlines() else "crash"
    raise ProgramFailed(kind, last_step, result.stdout[-600:] + result.stderr[:1500])


def run_block_calls(library, shape, environment, *words):
    """Raise ProgramFailed unless every result of block_calls.c is right."""
    program = build_program(library.program("mpicc"), HERE / "block_calls.c")
    with tempfile.TemporaryDirectory() as folder:  # for core files
        environment = {**environment, AT_ONCE_VARIABLE: 1}
        result = launch(library, shape, environment, [program, *words], folder)
    if result.returncode or "finished" not in result.stdout:
        kind = "wrong result" if "wrong" in result.stdout else "crash"
        raise ProgramFailed(kind, "blocks", result.stdout[-600:] + result.stderr[:1500])
    return result


def run_spawning(library, shape, environment, parents, children, seconds=40):
    """Raise ProgramFailed unless both worlds of spawning.c finish."""
    program = build_program(library.program("mpicc"), HERE / "spawning.c")
    with tempfile.TemporaryDirectory() as folder:  # for core files
        command = [program, parents, children, seconds]
        result = launch(library, shape, environment, command, folder, spawns=True)
    if result.returncode or result.stdout.count(" finished") != 2:
        kind = "hang" if "hang" in result.stdout.splitlines() else "crash"
        raise ProgramFailed(kind, "spawn", result.stdout[-600:] + result.stderr[:1500])
    return result
