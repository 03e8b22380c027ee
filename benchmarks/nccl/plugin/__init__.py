"""The tuner plugin through which NCCL and RCCL follow an exported file."""

from pathlib import Path

from benchmarks.preload.compiler import shared_library

SITE_PLUGIN_VARIABLE = "MPI_TUNER_SITE_PLUGIN"  # what NCCL_TUNER_PLUGIN would be without us
_SOURCES = ("tuner.c", "rows.c", "interface.h", "rows.h")


def build_plugin() -> Path:
    sources = [Path(__file__).with_name(name) for name in _SOURCES]
    return shared_library(sources, flags=["-fvisibility=hidden", "-ldl"])
