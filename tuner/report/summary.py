"""Put a run's outcome in figures and sentences, for the terminal, summary.json and the report."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from statistics import median
from typing import Any

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES
from algorithms.compositions import is_selectors
from algorithms.hierarchical.entries import LEVELS, MODES_OF, SHARED_LEVELS, describe, modes_of
from algorithms.mpich.terms import WAVE_DEFAULTS
from benchmarks.evaluators.interface import Failure, Source
from topology.placement import Shape
from topology.units import counted, format_size
from tuner.report.application import prediction_of
from tuner.report.calls import call_table
from tuner.report.coverage import coverage_json, remarks_on_coverage
from tuner.report.trials import trials_of
from tuner.run import Run
from tuner.storage.extensions import latest
from tuner.storage.records import MEASUREMENT, Row
from tuner.validation.statistics import geometric_mean
from tuner.workload.shares import LEAST_SAVING
from tuner.workload.weights import own_time_of

VERSION = 1
_NOISY_FACTOR = 1.3
_MOST_ADVICE = 3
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
        """The mean speed-up. Sizes that keep the default differ only by noise, and count as 1."""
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
    """Name a candidate briefly, for a table. On-off parameters show only where unusual."""
    params = dict(candidate.params)
    if candidate.algorithm in (LEVELS, SHARED_LEVELS):
        params = {name: params[name] for name in ("k", "chunk_size")}
        candidate = Candidate(
            candidate.collective, describe(modes_of(candidate), candidate.algorithm)
        )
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


def routed_label(route: Delivery, candidate: Candidate) -> str:
    """Name a choice, and what makes it unless that is a file."""
    is_plain = route in (Delivery.DEFAULT, Delivery.FILE)
    return label(candidate) if is_plain else f"{route}: {label(candidate)}"


def failures_of(run: Run) -> list[Failure]:
    outcomes = (measurement.outcome for measurement in run.store.all(MEASUREMENT))
    return [outcome for outcome in outcomes if isinstance(outcome, Failure)]


def remarks(run: Run) -> list[str]:
    """Return all that a reader should know before deploying, the most pressing first."""
    result, texts = run.result, list(_warnings(run))
    tuned = {row.collective for row in result.rows if row.route != "default"}
    if any(each.reduces for each in COLLECTIVES.values() if each.name in tuned):
        texts.append(
            "Tuned reductions add in another order, which changes the last digits of "
            "floating-point sums."
        )
    if any(is_selectors(rule.candidate) for rule in result.plan.rules):
        texts.append(
            "The selector's own choices also run on other communicators of a tuned layout."
        )
    texts += [f"{collective}: {text}" for collective, text in result.notes]
    texts += [*run.library.remarks(result), *remarks_on_coverage(run)]
    goal = result.attempt.goal
    if run.library.mpi and not goal.policy.selector and MODES_OF.keys() & set(goal.collectives):
        texts.append("--selector would also try our own algorithms, through a preloaded library.")
    if failures := failures_of(run):
        texts.append(f"{counted(len(failures), 'candidate')} failed; the report says why.")
    return list(dict.fromkeys(texts))


def dropped_rules(run: Run) -> list[str]:
    """Return the remarks that say which rules were left out of the export, and why."""
    return [text for text in remarks(run) if ": dropped, since " in text]


def advice(run: Run) -> list[str]:
    """Return the few remarks that a user can act on: the warnings, and those that offer a flag."""
    dropped = dropped_rules(run)
    offers = (text for text in remarks(run) if " --" in f" {text}" and text not in dropped)
    return list(dict.fromkeys([*_warnings(run), *offers]))[:_MOST_ADVICE]


def _warnings(run: Run) -> Iterator[str]:
    result, source = run.result, run.setup.source
    if result.failed:
        yield f"The search of {', '.join(result.failed)} failed. The same command tries it again."
    if source is Source.EMULATED:
        yield "These times are of an emulated network. Tune on the cluster before deploying."
    if not result.verified:
        yield f"These times are {source} and unverified: no launch tried the files."
    if (factor := median(r.speedup.high / r.speedup.ratio for r in result.rows)) > _NOISY_FACTOR:
        yield (
            f"These times are noisy: a typical speed-up is known only within a factor of "
            f"{factor:.1f}, which can hide a gain. Measure again on idle nodes, or for longer."
        )
    if result.cut_short:
        yield "The job's time limit cut the search short; the same command goes on with it."
    elif _lacked_time(run):
        yield "There was no time to prove every gain. Run the search again with a longer --budget."


def _lacked_time(run: Run) -> bool:
    """Tell whether time cost a rule. For an application, it must be of a call that matters."""
    late = {about for about, text in run.result.notes if re.search("no time to|in time", text)}
    if not (prediction := prediction_of(run.setup, run.result)):
        return bool(late)
    untuned = (
        each.call for each in prediction.outcomes if each.call.is_tunable and not each.speedup
    )
    left = sum(own_time_of(call) for call in untuned if late & {call.collective, "export"})
    return left >= LEAST_SAVING * prediction.whole_time


def continuing_line(run: Run) -> str | None:
    """Return the command that goes on from the run's samples, if time ran out with gain ahead."""
    result, goal = run.result, run.result.attempt.goal
    if not (goal.command and (result.cut_short or _lacked_time(run))):
        return None
    budget_s = goal.budget_s if result.cut_short else math.ceil(2 * goal.budget_s)
    return shlex.join([*goal.command, f"--budget={budget_s:.15g}s"])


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
    calls = call_table(run)
    return {
        "version": VERSION,
        "trials": [each.json for each in trials_of(run)],
        **({**calls.prediction.json, "calls": calls.json} if calls else {}),
        "source": run.setup.source,
        "verified": run.result.verified,
        "spent_s": run.result.spent_s,
        "environment": run.setup.environment,
        "results": verdicts_json(run.result.rows),
        "coverage": coverage_json(run),
        "extensions": [
            {**asdict(each.shape), "budget_s": each.budget_s, "cut_short": each.cut_short}
            for each in latest(run.extensions)
        ],
        "pinned": [pin.collective for pin in run.result.plan.pins],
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
        "continue_with": continuing_line(run),
    }
