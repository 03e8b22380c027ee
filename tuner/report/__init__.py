"""Write a run's report, which is one self-contained page."""

from pathlib import Path

from topology.files import write_whole
from tuner.run import Run


def write_report(run: Run) -> Path:
    from tuner.report.page import render  # late, since matplotlib is slow to load

    path = run.folder / "report.html"
    write_whole(path, render(run))
    return path
