"""Group an audit's sizes into cliffs, for the terminal, the JSON and the report's map."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, pairwise, starmap
from typing import Any

from topology.units import counted, format_size
from tuner.plan import Plan
from tuner.report.summary import candidate_json, label
from tuner.run import Run
from tuner.storage.records import Audit, AuditedSize
from tuner.workload.calls import CallCount
from tuner.workload.weights import calls_of, own_time_of, size_distance

_ANOTHER_CLIFF = 1.6  # the ratio of two neighbours' speed-ups that makes them two cliffs
_DIP = 0.6  # a power of the bar, down to which a size between two slow ones belongs to them
_MAP_STEP = 4


@dataclass(frozen=True)
class Cliff:
    """Neighbouring sizes at which the default is slow alike."""

    sizes: Sequence[AuditedSize]

    @property
    def worst(self) -> AuditedSize:
        """The size with the largest speed-up, of those that fresh samples have confirmed."""
        return max(self.sizes, key=lambda each: (bool(each.confirmed), each.ratio))

    @property
    def span(self) -> str:
        ends = (format_size(each.size_bytes) for each in (self.sizes[0], self.sizes[-1]))
        return " to ".join(dict.fromkeys(ends))


def slow_spans(findings: Sequence[AuditedSize], bar: float) -> list[Cliff]:
    """Return the cliffs that the findings show, confirmed or not, worst first."""
    spans: list[list[AuditedSize]] = []
    between: list[AuditedSize] = []  # since the last slow size
    for each in findings:
        if each.ratio < bar:
            between.append(each)
            continue
        # Noise must not cut a shallow cliff into pieces.
        is_joined = spans and all(dip.ratio >= bar**_DIP for dip in between)
        if is_joined and all(starmap(_are_alike, pairwise([spans[-1][-1], *between, each]))):
            spans[-1] += [*between, each]
        else:
            spans.append([each])
        between = []
    return sorted(map(Cliff, spans), key=lambda cliff: -cliff.worst.ratio)


def _are_alike(one: AuditedSize, other: AuditedSize) -> bool:
    low, high = sorted((one.ratio, other.ratio))
    is_same = (one.collective, one.default_ran) == (other.collective, other.default_ran)
    return is_same and high < _ANOTHER_CLIFF * low


def cliffs_of(audit: Audit) -> list[Cliff]:
    """Return the confirmed cliffs, worst first: by an application's time, or else by speed-up."""
    found = [cliff for cliff in slow_spans(audit.findings, audit.bar) if cliff.worst.confirmed]
    return sorted(found, key=lambda cliff: -(lost_s(audit, cliff) or 0))


def unconfirmed(audit: Audit) -> list[Cliff]:
    """Return what looked like a cliff, but was neither confirmed nor refuted in time."""
    return [cliff for cliff in slow_spans(audit.findings, audit.bar) if not cliff.worst.confirmed]


def unraced(audit: Audit) -> list[str]:
    """Return the collectives of which no rival was timed."""
    raced = {each.collective for each in audit.findings if not each.choice.is_default}
    return [name for name in audit.collectives if name not in raced]


def lost_s(audit: Audit, cliff: Cliff) -> float | None:
    """Estimate what the cliff costs the application, or return None if no calls were given."""
    if not audit.weights:
        return None
    own = [each for each in audit.findings if each.collective == cliff.worst.collective]

    def lost_by(call: CallCount) -> float:
        nearest = min(own, key=lambda each: size_distance(each.size_bytes, call.size_bytes))
        if nearest not in cliff.sizes:
            return 0.0
        # A profiler's time may include waiting for late ranks, which no algorithm saves.
        calls_s = call.count * nearest.default_us * 1e-6
        recorded_s = calls_s if call.seconds is None else own_time_of(call)
        return min(calls_s, recorded_s) * (1 - 1 / nearest.ratio)

    calls = [call for call in calls_of(audit.weights) if call.is_tunable]
    if any(call.shape == audit.shape for call in calls):
        calls = [call for call in calls if call.shape in (audit.shape, None)]
    return sum(lost_by(call) for call in calls if call.collective == cliff.worst.collective)


def headline(audit: Audit) -> str:
    count = len(cliffs_of(audit))
    return (
        f"{counted(count, 'cliff') if count else 'No cliff'} of {audit.bar:g}x or more in "
        f"{counted(len(audit.collectives), 'collective')} on {audit.shape} ({audit.source})."
    )


def caveats(audit: Audit) -> Iterator[str]:
    """Yield what the audit had no time for."""
    if doubtful := unconfirmed(audit):
        names = ", ".join(dict.fromkeys(cliff.worst.collective for cliff in doubtful))
        yield (
            f"{len(doubtful)} more could not be confirmed in time, in {names}. "
            "Give a longer --budget or fewer collectives, and keep the nodes idle."
        )
    if names := ", ".join(unraced(audit)):
        yield f"No rival was timed for {names}."


def is_finished(audit: Audit) -> bool:
    return not (unconfirmed(audit) or unraced(audit))


def is_mended(cliff: Cliff, audit: Audit, plan: Plan) -> bool:
    """Tell whether the plan has a rule for the cliff's worst size."""
    return not plan.choice(cliff.worst.collective, audit.shape, cliff.worst.size_bytes)[
        1
    ].is_default


def audit_json(audit: Audit, run: Run | None) -> dict[str, Any]:
    """Return the audit as --json prints it. The run is that of its export, if it made one."""
    plan = run.result.plan if run else Plan()
    return {
        "version": 1,
        "source": audit.source,
        **asdict(audit.shape),
        "min_speedup": audit.bar,
        "spent_s": audit.spent_s,
        "launches": audit.launches,
        "cliffs": [_cliff_json(audit, cliff, plan) for cliff in cliffs_of(audit)],
        "unconfirmed": [_cliff_json(audit, cliff, plan) for cliff in unconfirmed(audit)],
        "unraced": unraced(audit),
        "largest_bytes": {each.collective: each.size_bytes for each in audit.findings},
    }


def _cliff_json(audit: Audit, cliff: Cliff, plan: Plan) -> dict[str, Any]:
    worst = cliff.worst
    return {
        "collective": worst.collective,
        "min_bytes": cliff.sizes[0].size_bytes,
        "max_bytes": cliff.sizes[-1].size_bytes,
        "worst_bytes": worst.size_bytes,
        "speedup": worst.ratio,
        "interval": worst.confirmed and [worst.confirmed.low, worst.confirmed.high],
        "choice": label(worst.choice),
        "default_ran": worst.default_ran and label(worst.default_ran),
        "lost_s": lost_s(audit, cliff),
        "exported": is_mended(cliff, audit, plan),
        "sizes": [
            {
                "bytes": each.size_bytes,
                **candidate_json(each.choice),
                "default_us": each.default_us,
                "choice_us": each.choice_us,
                "speedup": each.ratio,
                "confirmed": bool(each.confirmed),
            }
            for each in cliff.sizes
        ],
    }


@dataclass(frozen=True)
class CliffMap:
    """The report's map. Each column shows the worst of the sizes from its own up to the next."""

    audit: Audit

    @property
    def cliffs(self) -> list[tuple[Cliff, float | None]]:
        return [(cliff, lost_s(self.audit, cliff)) for cliff in cliffs_of(self.audit)]

    @property
    def sentences(self) -> list[str]:
        return [headline(self.audit), *caveats(self.audit)]

    @property
    def columns(self) -> list[int]:
        return sorted({_column(each) for each in self.audit.findings})

    @property
    def rows(self) -> dict[str, dict[int, tuple[AuditedSize, bool]]]:
        """Each collective's finding in each column, and whether it is part of a cliff."""
        slow = {each for cliff in cliffs_of(self.audit) for each in cliff.sizes}

        def worst(findings: Iterator[AuditedSize]) -> tuple[AuditedSize, bool]:
            found = max(findings, key=lambda f: (f in slow, not f.choice.is_default, f.ratio))
            return found, found in slow

        return {
            name: {column: worst(each) for column, each in groupby(own, _column)}
            for name, own in groupby(self.audit.findings, lambda each: each.collective)
        }


def _column(finding: AuditedSize) -> int:
    column = 8
    while column * _MAP_STEP <= finding.size_bytes:
        column *= _MAP_STEP
    return column
