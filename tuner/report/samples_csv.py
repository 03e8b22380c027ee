"""Write a run's raw samples as CSV, for a spreadsheet or a data frame."""

import csv
import io
import re

from benchmarks.evaluators.replay import COLUMNS
from tuner.report.evidence import samples_of
from tuner.run import Run

_COLUMNS = (*COLUMNS, "root", "source", "stage", "launch", "spent_s")


def format_samples(run: Run) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for timed in samples_of(run):
        sample, point = timed.sample, timed.sample.point
        name = "exported" if timed.stage.under_export else str(point.candidate)
        cells = (
            *(point.candidate.collective, name, point.shape.nodes, point.shape.ppn),
            *(point.size_bytes, sample.time_us, point.root, run.setup.source),
            *(str(timed.stage), sample.launch, round(timed.at_s, 3)),
        )
        writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return stream.getvalue()


def _inert(text: str) -> str:
    """Escape text that a spreadsheet would run, like `=A1`, or read as a number, like `12e4`."""
    return f"'{text}" if re.match(r"\s*[-=+@]|\d+(e\d+)?$", text) else text
