"""Running things and timing them."""

from pathlib import Path

from algorithms import hierarchical


def _build_steps() -> Path:
    from benchmarks.preload.compiler import shared_library  # late: every rank imports this package

    folder = Path(__file__).parent / "preload/algorithms/steps"
    # Otherwise a program that has loaded functions of the same names would stand in for ours.
    return shared_library(sorted(folder.glob("*.[ch]")), flags=["-Wl,-Bsymbolic"])


hierarchical.build_steps = _build_steps
