"""Describes our own algorithms. Each is written once, in benchmarks/preload/algorithms/steps/."""

from collections.abc import Callable
from pathlib import Path

# Compiles that folder into a library. This package starts no process, so `benchmarks` sets it.
build_steps: Callable[[], Path]
