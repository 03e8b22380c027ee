"""A launcher only knows the words that go before a program to start it on some hosts."""

import atexit
import hashlib
import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Protocol, Self

from topology.errors import TunerError, suggest
from topology.files import write_whole
from topology.placement import Shape

MAX_ARGUMENT_BYTES = 128 << 10  # Linux's, with the final zero


class Launcher(Protocol):
    @property
    def binding(self) -> str:
        """How ranks are pinned. Runs that differ in this are never mixed."""

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        """Return the words that start ranks on these hosts or, given none, on this machine.

        The ranks fill the hosts in order and inherit the environment. Rank 0 gets standard input.
        """


@dataclass(frozen=True)
class Mpiexec:
    """A library's own launcher. Unless a subclass says otherwise, it is Hydra."""

    path: Path
    binding: str = "core"
    arguments: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.path)

    def under_slurm(self) -> Self:
        return replace(self, arguments=(*self.arguments, "-launcher", "slurm"))

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        # Without the fork launcher, Hydra would spread local ranks over a surrounding allocation.
        where = [*_naming(hosts), "-ppn", str(shape.ppn)] if hosts else _THIS_MACHINE
        ranks = ["-n", str(shape.ranks), "-bind-to", self.binding]
        return [str(self.path), *self.arguments, *where, *ranks]


_THIS_MACHINE = ["-launcher", "fork", "-hosts", "localhost", "-iface", "lo"]
_MOST_HOSTS_IN_A_WORD = 64


def _naming(hosts: Sequence[str]) -> list[str]:
    if len(hosts) > _MOST_HOSTS_IN_A_WORD:
        return ["-f", str(hostfile(hosts))]
    return ["-hosts", ",".join(hosts)]


@dataclass(frozen=True)
class CustomLauncher:
    """A user's command line. {ranks}, {nodes}, {ppn}, {hosts} and {hostfile} are filled in."""

    template: str
    binding: str = "the launcher's own"

    def __str__(self) -> str:
        return self.template

    def command(self, shape: Shape, hosts: Sequence[str]) -> list[str]:
        listed = ",".join(hosts) or "localhost"
        fields = {"ranks": shape.ranks, "nodes": shape.nodes, "ppn": shape.ppn, "hosts": listed}
        fields["hostfile"] = hostfile(hosts or [listed]) if "{hostfile}" in self.template else ""
        try:
            words = shlex.split(self.template)
        except ValueError as error:
            raise TunerError(f"--launcher: {error}") from error
        for name in re.findall(r"(?<!\$)\{(\w+)\}", self.template):
            if name not in fields:
                raise TunerError(f"--launcher: nothing fills in {{{name}}}", suggest(name, fields))
        for name, value in fields.items():
            words = [word.replace(f"{{{name}}}", str(value)) for word in words]
        if any(len(word) >= MAX_ARGUMENT_BYTES for word in words):
            raise TunerError(
                f"--launcher: {len(hosts)} hosts are too many for one argument",
                "use {hostfile} in place of {hosts}",
            )
        return words


def hostfile(hosts: Sequence[str]) -> Path:
    """Write a host on each line, since one argument holds only a few thousand names.

    The same hosts get the same file, which lasts as long as we run.
    """
    text = "".join(f"{host}\n" for host in hosts)
    path = Path(_folder().name, hashlib.sha256(text.encode()).hexdigest()[:16])
    if not path.exists():
        write_whole(path, text)
    return path


@cache
def _folder() -> "tempfile.TemporaryDirectory[str]":
    folder = tempfile.TemporaryDirectory(prefix="mpi-tuner-hosts-")
    atexit.register(folder.cleanup)
    return folder
