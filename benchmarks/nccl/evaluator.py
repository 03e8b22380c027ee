"""Timing NCCL's or RCCL's settings with the site's own benchmark programs."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from algorithms.candidate import DEFAULT, Candidate
from algorithms.nccl import forcing_variables, suits, without_channels
from benchmarks.evaluators.interface import Failure, JobLost, Outcome, Point, Sample, Source
from benchmarks.nccl.programs import FIRST_TIMEOUT_S, Programs, Sweep, sweeps_over
from topology.errors import TunerError
from topology.placement import Shape
from topology.units import format_size

# Gives, for a while, the variables that ask the library for a setting.
Asking = Callable[[Candidate, Shape], AbstractContextManager[Mapping[str, str]]]
_ITERATIONS = 20  # for each time that a point is asked for
_TIMEOUT_PER_DEFAULT = 10


def ask_by_variables(candidate: Candidate, shape: Shape) -> nullcontext[Mapping[str, str]]:
    return nullcontext(forcing_variables(candidate))


class NcclEvaluator:
    """Times points. A launch is costly, so each one times all `sizes` and keeps the spare times."""

    source = Source.MEASURED

    def __init__(
        self,
        programs: Programs,
        sizes: Sequence[int],
        variables: Mapping[str, str] | None = None,
        ask: Asking = ask_by_variables,
        least_timeout_s: float = 60.0,
        default_s: dict[tuple[Shape, str], float] | None = None,
    ) -> None:
        self._programs, self._sizes = programs, sizes
        self._variables, self._ask = variables or {}, ask
        self._least_timeout_s = least_timeout_s
        self._spare: dict[Point, Sample] = {}
        self._default_s = {} if default_s is None else default_s  # for each repeat
        self._refusals: dict[tuple[Shape, Candidate], JobLost | None] = {}

    def launch_key(self, point: Point) -> Hashable:
        return point.shape, point.candidate

    def close(self) -> None:
        self._spare.clear()

    def measure(self, points: Sequence[Point]) -> Generator[Outcome, None, None]:
        by_launch: dict[Hashable, Counter[Point]] = defaultdict(Counter)
        for point in points:
            by_launch[self.launch_key(point)][point] += 1
        for repeats in by_launch.values():
            for point in repeats:
                try:
                    if point not in self._spare:
                        self._launch(point, repeats)
                except JobLost as failure:
                    if failure.kind in ("crash", "hang") and not self._variables:
                        self._launch_default(point)  # a lost node is not the candidate's fault
                    yield Failure(point, failure.kind, str(failure))
                    break
                yield self._spare.pop(point)

    def _launch(self, point: Point, repeats: Counter[Point]) -> None:
        sizes = {s for s in self._sizes if suits(point.candidate, s)}
        sizes |= {asked.size_bytes for asked in repeats}
        sweep = sweeps_over(sizes)[point.size_bytes]
        if point.candidate.algorithm != DEFAULT:
            if (point.shape, point.candidate.collective) not in self._default_s:
                self._launch_default(point)  # only its time tells what a hang is
            self._check_obeyed(point, sweep)
        try:
            times_us = self._time(point, sweep, max(repeats.values()))
        except JobLost as failure:
            if point.candidate.is_default and not self._variables:
                raise TunerError(
                    f"{point.candidate.collective} on {point.shape} fails with nothing forced "
                    f"({failure.kind}: {failure}); mend that, and the same command resumes"
                ) from failure
            raise
        launch = secrets.token_hex(4)
        for size_bytes in sizes & times_us.keys():
            timed = replace(point, size_bytes=size_bytes)
            self._spare[timed] = Sample(timed, times_us[size_bytes], launch)

    def _launch_default(self, point: Point) -> None:
        self._launch(point.under_default, Counter([point.under_default]))

    def _time(self, point: Point, sweep: Sweep, repeats: int) -> dict[int, float]:
        collective, began_s = point.candidate.collective, time.monotonic()
        variables = {**self._variables, **forcing_variables(point.candidate)}
        timeout_s = self._timeout_s(point, repeats)
        log = self._programs.time(
            collective, point.shape, sweep, variables, _ITERATIONS * repeats, timeout_s
        )
        if point.candidate.is_default and not self._variables:
            key, took_s = (point.shape, collective), (time.monotonic() - began_s) / repeats
            self._default_s[key] = max(took_s, self._default_s.get(key, 0.0))
        times_us = {row.size_bytes: row.timings[0].time_us for row in log.rows}
        if not times_us.get(point.size_bytes):
            raise JobLost("crash", f"no time was printed for {format_size(point.size_bytes)}")
        return {size_bytes: time_us for size_bytes, time_us in times_us.items() if time_us}

    def _timeout_s(self, point: Point, repeats: int) -> float:
        default_s = self._default_s.get((point.shape, point.candidate.collective))
        if default_s is None:
            return FIRST_TIMEOUT_S
        return self._least_timeout_s + _TIMEOUT_PER_DEFAULT * default_s * repeats

    def _check_obeyed(self, point: Point, sweep: Sweep) -> None:
        """Check that the setting ran, since the library may silently run another."""
        pair = without_channels(point.candidate)
        if (point.shape, pair) not in self._refusals:
            self._refusals[point.shape, pair] = self._refusal(replace(point, candidate=pair), sweep)
        if refusal := self._refusals[point.shape, pair]:
            raise refusal

    def _refusal(self, point: Point, sweep: Sweep) -> JobLost | None:
        pair, timeout_s = point.candidate, self._timeout_s(point, 1)
        try:
            with self._ask(pair, point.shape) as variables:
                _, trace = self._programs.trace(
                    pair.collective, point.shape, sweep, variables, timeout_s
                )
        except JobLost as failure:
            return failure
        if trace.choices and pair not in trace.choices.values():
            ran = next(iter(trace.choices.values()))
            instead = f"{ran.algorithm}/{ran.get('protocol')}"
            return JobLost("rejected", f"the library silently ran {instead} instead")
        return None
