"""A run's raw samples, for a spreadsheet or a data frame."""

import csv
import io

from tuner.report.evidence import is_export, samples_of
from tuner.run import Run

_COLUMNS = (
    *("collective", "nodes", "ppn", "bytes", "root", "algorithm", "params"),
    *("time_us", "source", "stage", "launch", "spent_s"),
)


def format_samples(run: Run) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    for timed in samples_of(run):
        sample, point = timed.sample, timed.sample.point
        name = "exported" if is_export(point.candidate) else str(point.candidate)
        algorithm, _, params = name.partition(" ")
        cells = (
            *(point.candidate.collective, point.shape.nodes, point.shape.ppn, point.size_bytes),
            *(point.root, algorithm, params, sample.time_us, run.setup.source),
            *(timed.stage, sample.launch, round(timed.at_s, 3)),
        )
        writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return stream.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs what starts like a formula, even in quotes."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
