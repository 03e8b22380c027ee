"""Naming to a preloaded selector the algorithm of its own that the next calls take."""

import ctypes
from collections.abc import Mapping
from typing import Any

from benchmarks.worker import OWN_ALGORITHM


class OwnAlgorithms:
    def __init__(self) -> None:
        self._try = getattr(ctypes.CDLL(None), "mpi_tuner_try", None)
        if self._try:
            self._try.restype = ctypes.c_bool

    def switch_to(self, settings: Mapping[str, Any]) -> dict[str, int]:
        """Gives the rest of the settings, which are CVARs."""
        cvars = dict(settings)
        name, modes, radix, chunk_bytes = cvars.pop(OWN_ALGORITHM, ("", "", 0, 0))
        is_on = self._try and self._try(name.encode(), modes.encode(), radix, chunk_bytes)
        if name and not is_on:
            raise RuntimeError("the selector is not preloaded into this rank, or is off")
        return cvars
