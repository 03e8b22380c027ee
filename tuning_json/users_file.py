"""A user's tuning file, recognised by its content. It is read once, so it may be a pipe."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from topology.errors import TunerError
from topology.files import read_as_saved
from tuning_json.mpich.syntax import MAX_FILE_BYTES
from tuning_json.nccl import FILE_VARIABLE
from tuning_json.openmpi.rules import Component
from tuning_json.openmpi.syntax import component_of

# One of MPICH's keys, however broken the JSON around it, or an object with nothing in it.
_MPICH = r"""(?i:["'{]\s*+(?:collective|algorithm|composition|comm_\w++) *+[=<])|\A\s*+\{\s*+\}"""
_REFUSED = {
    r'"(?:rule_file_version|comm_size_min|msg_size_min)"|"module"\s*+:\s*+"tuned"': (
        "holds Open MPI 6's JSON rules, which 4.1 and 5.0 do not read",
        "give rules in the classic format of numbers",
    ),
    r'(?m)^[ \t"]*+[A-Za-z_]++(?:[ "]*+[,;\t][ "]*+-?\d[\w.+]*+){2}[ "]*+[,;\t][ "]*+[A-Za-z]': (
        f"is an NCCL tuner file, for {FILE_VARIABLE}",
        "give a tuning file of MPICH or a rules file of Open MPI",
    ),
}


@dataclass(frozen=True)
class UsersFile:
    path: Path
    saved: str  # a byte-order mark or a lone CR changes what a library reads
    component: Component | None  # Open MPI's component, or None for a file of MPICH

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file of MPICH or Open MPI. Refuse any other kind, and say what it is."""
        saved = read_as_saved(path, MAX_FILE_BYTES)
        bare = re.sub("#.*", "", _plain(saved))
        if "{" in bare and re.search(_MPICH, bare):
            return cls(path, saved, None)
        for sign, (kind, next_step) in _REFUSED.items():
            if re.search(sign, bare):
                raise TunerError(f"{path} {kind}", next_step)
        if component := component_of(_plain(saved)):
            return cls(path, saved, component)
        if path.suffix == ".rules" and "{" not in bare:  # too damaged for its content to tell
            return cls(path, saved, Component.TUNED)
        if not bare.strip():
            raise TunerError(f"{path} is empty, or holds only comments")
        raise TunerError(
            f"{path} is neither a tuning file of MPICH, which is JSON with collective= keys, "
            "nor a rules file of Open MPI, which starts with a count of collectives"
        )

    def mpich_text(self) -> str:
        """Return the JSON, without a byte-order mark and with plain line ends."""
        if self.component:
            raise TunerError(f"{self.path} holds Open MPI's rules", "give a tuning file of MPICH")
        return _plain(self.saved)


def _plain(saved: str) -> str:
    return re.sub(r"\r\n?", "\n", saved.removeprefix("\N{BYTE ORDER MARK}"))
