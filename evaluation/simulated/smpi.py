"""Runs calls under SimGrid's SMPI, and keeps their outcomes in a folder."""

import hashlib
import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.collectives import collective
from algorithms.hierarchical.entries import MODES_OF, is_hierarchical, scheme_of
from benchmarks import preload
from benchmarks.preload.compiler import shared_library
from evaluation.simulated import machine
from topology.files import write_whole
from topology.placement import Shape

Outcome = float | str  # microseconds, or why there are none
ELEMENT_BYTES = 8
_HERE = Path(__file__).parent
_CHUNKS_IN_A_CHECK = 3
_KILLED = 137  # the status of a simulation that has used up its time, or the memory
_OUT_OF_TIME = "took too long to simulate, or too much memory"
_LEAST_OVER_BOUND = 0.75  # the bound counts overheads that a large blocking send does not pay


@dataclass(frozen=True)
class Call:
    candidate: Candidate  # of our own, or else named as SMPI names its algorithms
    size_bytes: int


def block_bytes(name: str, shape: Shape, buffer_bytes: int) -> int:
    """Return the size of the call whose larger buffer is about so long."""
    elements = buffer_bytes // collective(name).buffer_bytes(ELEMENT_BYTES, shape.ranks)
    return max(1, elements) * ELEMENT_BYTES


@dataclass(frozen=True)
class Smpi:
    shape: Shape
    folder: Path
    checked_bytes: int  # a call with a larger buffer is timed without its values
    limit_s: int  # of processor time for each simulation, so a busy machine changes no outcome

    def time(self, calls: Sequence[Call]) -> dict[Call, Outcome]:
        """Time calls of our own, or of one stock algorithm. Each counts only if its check holds."""
        checks = {call: self._check_of(call) for call in calls}
        outcomes = self._outcomes(list(dict.fromkeys([*checks.values(), *calls])))
        return {
            call: outcomes[check if isinstance(outcomes[check], str) else call]
            for call, check in checks.items()
        }

    def _most_checked_bytes(self, call: Call) -> int:
        return block_bytes(call.candidate.collective, self.shape, self.checked_bytes)

    def _check_of(self, call: Call) -> Call:
        """Return the call itself or, if it is too large, a smaller one by the same algorithm."""
        size_bytes = self._most_checked_bytes(call)
        if call.size_bytes <= size_bytes:
            return call
        if call.candidate.get("chunk_size"):
            chunk = max(ELEMENT_BYTES, size_bytes // _CHUNKS_IN_A_CHECK)
            call = replace(call, candidate=call.candidate.with_params(chunk_size=chunk))
        return replace(call, size_bytes=size_bytes)

    def _outcomes(self, calls: Sequence[Call]) -> dict[Call, Outcome]:
        """Simulate the calls that the folder lacks, going on after any that ends a simulation."""
        if not calls:
            return {}
        options = _options(calls[0].candidate)
        code = _program().name if is_hierarchical(calls[0].candidate) else ""
        setting = repr((machine.platform_xml(self.shape), options, code)).encode()
        file = self.folder / f"{self.shape}-{hashlib.sha256(setting).hexdigest()[:16]}.json"
        kept: dict[str, Outcome] = json.loads(file.read_text()) if file.exists() else {}
        lines = {call: self._line(call) for call in calls}
        while missing := [call for call in calls if lines[call] not in kept]:
            outcomes = self._simulate(missing, options)
            kept |= {lines[call]: each for call, each in zip(missing, outcomes, strict=False)}
            write_whole(file, json.dumps({k: v for k, v in kept.items() if v != _OUT_OF_TIME}))
        return {call: kept[lines[call]] for call in calls}

    def _line(self, call: Call) -> str:
        candidate, has_values = call.candidate, call.size_bytes <= self._most_checked_bytes(call)
        name, modes, radix = scheme_of(candidate) if is_hierarchical(candidate) else ("-", "", 0)
        pattern, count = (
            list(MODES_OF).index(candidate.collective),
            call.size_bytes // ELEMENT_BYTES,
        )
        chunk = candidate.get("chunk_size") or 0
        return f"{pattern} {count} {has_values:d} {name} {modes or '-'} {radix} {chunk}"

    def _simulate(self, calls: Sequence[Call], options: Sequence[str]) -> list[Outcome]:
        """Return the outcomes of one simulation, which are at least the first call's."""
        shape = self.shape
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            hosts = (f"{node.name}\n" * shape.ppn for node in machine.placement_of(shape).nodes)
            (folder / "hosts").write_text("".join(hosts))
            (folder / "platform.xml").write_text(machine.platform_xml(shape))
            (folder / "calls").write_text("\n".join(map(self._line, calls)))
            (folder / "simulator.so").symlink_to(_simulator())
            (folder / "program").symlink_to(_program())
            wrapper = f"prlimit --core=0 --cpu={self.limit_s} env LD_PRELOAD=./simulator.so"
            sums = machine.NETWORK.reduce_bytes_per_us
            command = [
                *("smpirun", "-wrapper", wrapper, "-np", shape.ranks, "-hostfile", "hosts"),
                *("-platform", "platform.xml", f"--cfg=smpi/tmpdir:{folder}", *options),
                *("./program", "calls", shape.ppn, machine.NODES_PER_SWITCH, sums),
            ]
            ended = subprocess.run(
                list(map(str, command)), cwd=folder, capture_output=True, text=True
            )
        rows = [line.split() for line in ended.stdout.splitlines() if line.startswith("call ")]
        if outcomes := [self._judge(c, *row[1:]) for c, row in zip(calls, rows, strict=False)]:
            return outcomes  # the next call may have been cut short, so it gets a fresh start
        if ended.returncode == _KILLED:
            return [_OUT_OF_TIME]
        return [f"stopped: {next(iter(ended.stderr.splitlines()), ended.returncode)}"]

    def _judge(self, call: Call, time_us: str, is_wrong: str) -> Outcome:
        bound_us = machine.bound_us(call.candidate.collective, self.shape, call.size_bytes)
        if int(is_wrong):
            return "gave wrong values"
        return float(time_us) if float(time_us) > _LEAST_OVER_BOUND * bound_us else "beat the bound"


def _options(candidate: Candidate) -> list[str]:
    settings = {**machine.SETTINGS, "contexts/stack-size": 256, "smpi/coll-selector": "ompi"}
    if candidate.algorithm == "mpich":
        settings["smpi/coll-selector"] = "mpich"
    elif is_hierarchical(candidate):
        # SMPI mismatches early messages among posted receives of other sizes. So ours wait for
        # their receives, which can only cost them time.
        settings["smpi/async-small-thresh"] = 0
        settings["smpi/coll-selector"] = "default"  # the others crash on a communicator of one
    else:
        settings[f"smpi/{candidate.collective.removesuffix('_block')}"] = candidate.algorithm
    return ["--log=root.thres:error", *(f"--cfg={k}:{v}" for k, v in settings.items())]


@cache
def _simulator() -> Path:
    sources = [_HERE / "simulator.cpp", _HERE / "simulator.h"]
    return shared_library(sources, "g++", ["-std=c++17", "-U_FORTIFY_SOURCE", "-lsimgrid"])


@cache
def _program() -> Path:
    """Build the selector's own algorithms, as they are, into the program that times them."""
    product = Path(preload.__file__).parent
    sources = [_HERE / "calls.c", *sorted(product.glob("algorithms/**/*.[ch]"))]
    flags = [f"-I{product}", '-DPRELOAD_NAME="simulated"', "-DSMPI_NO_OVERRIDE_MALLOC"]
    return shared_library(
        [*sources, product / "intercept/next.c"], "smpicc", [*flags, str(_simulator())]
    )
