"""A run's outcome in figures and sentences, for the terminal, summary.json and the report."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from statistics import median
from typing import Any

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.hierarchical.entries import describe, is_hierarchical, modes_of
from algorithms.mpich.terms import WAVE_DEFAULTS
from benchmarks.evaluators.interface import Failure, Source
from topology.placement import Shape
from topology.units import counted, format_size
from tuner.report.application import prediction_for
from tuner.report.coverage import coverage_json, remarks_on_coverage
from tuner.run import Run
from tuner.storage.records import MEASUREMENT, Row
from tuner.validation.statistics import geometric_mean

VERSION = 1
_NOISY_FACTOR = 1.3
_FLAG_WORDS = {
    ("is_non_blocking", 0): "blocking",
    ("recv_pre_posted", 0): "late-recv",
    ("buffer_per_child", 1): "child-buffers",
    ("single_phase_recv", 1): "single-phase",
    ("reorder", 0): "no-reorder",
}


@dataclass(frozen=True)
class Verdict:
    collective: str
    shape: Shape
    rows: Sequence[Row]

    @property
    def gain(self) -> float:
        """Where the default stays, any difference is noise, so those sizes count as 1."""
        return geometric_mean(1 if r.route == "default" else r.speedup.ratio for r in self.rows)

    @property
    def worst(self) -> Row:
        return min(self.rows, key=lambda row: (row.route == "default", row.speedup.ratio))

    @property
    def is_tuned(self) -> bool:
        return any(row.route != "default" for row in self.rows)


def verdicts(rows: Sequence[Row]) -> list[Verdict]:
    groups = groupby(rows, key=lambda row: (row.collective, row.shape))
    return [Verdict(collective, shape, list(group)) for (collective, shape), group in groups]


def sentence(verdict: Verdict, source: str) -> str:
    subject = f"{verdict.collective} on {verdict.shape}"
    if not verdict.is_tuned:
        return f"{subject}: nothing beat the default ({source}), so it stays."
    worst = verdict.worst
    return (
        f"{subject}: speed-up {verdict.gain:.2f}x ({source}); "
        f"worst tuned size {format_size(worst.size_bytes)}, {worst.speedup.ratio:.2f}x."
    )


def label(candidate: Candidate) -> str:
    """Short enough for a table: switches show only where they are not as usual."""
    params = dict(candidate.params)
    if is_hierarchical(candidate):
        params = {name: params[name] for name in ("k", "chunk_size")}
        candidate = Candidate(candidate.collective, describe(modes_of(candidate)))
    layers = "/".join(str(params.pop(name)) for name in ("composition", "shm") if name in params)
    words = [f"{layers}:"] if layers else []
    words += [candidate.algorithm, *(str(params.pop(n, "")) for n in ("tree_type", "protocol"))]
    if wave := [str(params.pop(name)) for name in WAVE_DEFAULTS if name in params]:
        del params["k"]
        words.append("/".join(wave))
    if "k" in params:
        words.append(f"k={params.pop('k')}")
    if chunk_bytes := int(params.pop("chunk_size", 0)):
        words.append(f"by {format_size(chunk_bytes)}")
    switches = {name for name, _ in _FLAG_WORDS}
    words += [
        _FLAG_WORDS.get((name, int(value)), "") if name in switches else f"{name}={value}"
        for name, value in params.items()
    ]
    return " ".join(filter(None, words))


def failures_of(run: Run) -> list[Failure]:
    outcomes = (measurement.outcome for measurement in run.store.all(MEASUREMENT))
    return [outcome for outcome in outcomes if isinstance(outcome, Failure)]


def remarks(run: Run) -> list[str]:
    """All that a reader should know before deploying."""
    result, texts = run.result, []
    if run.setup.source is Source.EMULATED:
        texts.append(
            "These times are of an emulated network. Tune on the cluster before deploying."
        )
    if not result.verified:
        texts.append(
            f"These times are {run.setup.source} and unverified: no launch tried the files."
        )
    if (factor := median(r.speedup.high / r.speedup.ratio for r in result.rows)) > _NOISY_FACTOR:
        texts.append(
            f"These times are noisy: a typical speed-up is known only within a factor of "
            f"{factor:.1f}, which can hide a gain. Measure again on idle nodes, or for longer."
        )
    tuned = {row.collective for row in result.rows if row.route != "default"}
    if any(each.reduces for each in COLLECTIVES.values() if each.name in tuned):
        texts.append(
            "Tuned reductions add in another order, which changes the last digits of "
            "floating-point sums."
        )
    if result.cut_short:
        texts.append("The job's time limit cut the search short; the same command goes on with it.")
    texts += [*remarks_on_coverage(run), *run.library.remarks(result)]
    texts += [f"{collective}: {text}" for collective, text in result.notes]
    if failures := failures_of(run):
        texts.append(f"{counted(len(failures), 'candidate')} failed; the report says why.")
    return list(dict.fromkeys(texts))


def deploy_line(run: Run) -> str:
    return f'eval "$(tuner env {shlex.quote(str(run.folder))})"'


def candidate_json(candidate: Candidate) -> dict[str, Any]:
    return {"algorithm": candidate.algorithm, "params": dict(candidate.params)}


def verdicts_json(rows: Sequence[Row]) -> list[dict[str, Any]]:
    return [
        {
            "collective": verdict.collective,
            **asdict(verdict.shape),
            "speedup": verdict.gain,
            "sizes": [
                {
                    "bytes": row.size_bytes,
                    "chosen_by": row.route,
                    **candidate_json(row.choice),
                    "default_us": row.default_us,
                    "tuned_us": row.tuned_us,
                    "speedup": row.speedup.ratio,
                    "interval": [row.speedup.low, row.speedup.high],
                }
                for row in verdict.rows
            ],
        }
        for verdict in verdicts(rows)
    ]


def summary_of(run: Run) -> dict[str, Any]:
    prediction = prediction_for(run)
    return {
        "version": VERSION,
        **(prediction.json if prediction else {}),
        "source": run.setup.source,
        "verified": run.result.verified,
        "spent_s": run.result.spent_s,
        "environment": run.setup.environment,
        "results": verdicts_json(run.result.rows),
        "coverage": coverage_json(run),
        "pinned": [pin.candidate.collective for pin in run.result.plan.pins],
        "failures": [
            {
                "collective": failure.point.candidate.collective,
                **candidate_json(failure.point.candidate),
                "bytes": failure.point.size_bytes,
                "kind": failure.kind,
                "reason": failure.reason,
            }
            for failure in failures_of(run)
        ],
        "remarks": remarks(run),
    }
