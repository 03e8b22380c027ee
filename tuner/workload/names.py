"""MPI's functions as people and profilers spell them."""

import re
from difflib import get_close_matches
from functools import lru_cache

from algorithms.collectives import COLLECTIVES
from topology.errors import TunerError, suggest
from tuning_json.mpich.calls import ALL_COLLECTIVES

_BLOCKING = tuple(name for name in ALL_COLLECTIVES if f"i{name}" in ALL_COLLECTIVES)
# A profiler's table lists these among the collectives.
_POINT_TO_POINT = ("send", "ssend", "bsend", "rsend", "recv", "sendrecv", "probe")
_MPI_CALLS = {
    *(form.format(n) for n in _BLOCKING + _POINT_TO_POINT for form in ("{}", "i{}", "{}_init")),
    *(verb + which for verb in ("wait", "test") for which in ("", "all", "any", "some")),
}
_BY_LETTERS = {name.replace("_", ""): name for name in _MPI_CALLS} | {"broadcast": "bcast"}
_OTHER_CALL = re.compile(
    r"init(?:_thread|ialized)?|finalized?|abort|wti(?:me|ck)|start(?:all)?|cancel|pcontrol"
    r"|(?:un)?pack\w*|r?(?:put|get|accumulate)|i?m(?:probe|recv)|i?sendrecv_replace|reduce_local"
    r"|(?:comm|intercomm|group|type|op|cart|graph|dist|dims|topo|win|file|info|request|get|query"
    r"|buffer|errhandler|error|attr|keyval|alloc|free|fetch|compare|session|status|test|is|t)_\w+"
)


@lru_cache(maxsize=1024)
def mpi_call(name: str) -> str | None:
    """Return a function's name in lower case and without `MPI_`, or None if MPI lacks it."""
    plain = _plain(name)
    other = plain if _OTHER_CALL.fullmatch(plain) else None
    return _BY_LETTERS.get(re.sub(r"[-_ ]", "", plain), other)


def unknown_call(name: str) -> TunerError:
    near = get_close_matches(_plain(name), _MPI_CALLS, n=1)
    nearest = suggest(_plain(name), near or COLLECTIVES)
    return TunerError(f"'{name:.40}' is not an MPI collective; {nearest}")


def _plain(name: str) -> str:
    return re.sub(r"^p?mpi_|_c$|\(\)$", "", name[:80].lower())
