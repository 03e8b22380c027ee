"""Find the fastest MPI collective algorithms for a cluster.

These names are the public API. All other modules, in every package, are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from topology.errors import TunerError

if TYPE_CHECKING:
    from tuner.api import export_tuning, extend_tuning, load_topology, run_audit, run_search

__all__ = [
    "TunerError",
    "export_tuning",
    "extend_tuning",
    "load_topology",
    "run_audit",
    "run_search",
]


def __getattr__(name: str) -> object:
    """Import a public function on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("tuner.api"), name)
