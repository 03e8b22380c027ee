"""Where a recorded run's wall time went, and the most that tuning could take off it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from topology.units import format_time
from tuner.request import RecordedJob
from tuner.workload.calls import CallCount
from tuner.workload.weights import own_time_of

LEAST_SAVING = 0.02  # of an application's time; less is lost in the noise between its runs
_WORTH_A_SEARCH = 1.05  # with collectives that cost nothing, and they seldom lose over half
_LEAST_LEFT = 0.01  # threads that call MPI at once can add up to more than the wall time
_PARTS = {
    "tunable": "collectives that can be tuned",
    "waiting": "waiting in collectives for late ranks",
    "other_collectives": "other collectives",
    "other_mpi": "other MPI calls",
    "rest": "the rest: computing and starting up",
}


@dataclass(frozen=True)
class Shares:
    """Holds the average rank's seconds in each part of the wall time."""

    tunable: float
    waiting: float
    other_collectives: float
    other_mpi: float
    rest: float

    @property
    def wall_s(self) -> float:
        return sum(seconds for _, seconds in self.parts.values())

    @property
    def parts(self) -> dict[str, tuple[str, float]]:
        """Each part's description and seconds, by its key."""
        return {key: (_PARTS[key], seconds) for key, seconds in asdict(self).items()}

    @property
    def most_speedup(self) -> float:
        """The wall time's speed-up if tunable collectives cost nothing but their waiting."""
        return 1 / max(_LEAST_LEFT, 1 - self.tunable / self.wall_s)

    @property
    def is_worth_tuning(self) -> bool:
        return self.most_speedup >= _WORTH_A_SEARCH

    @property
    def table(self) -> list[list[str]]:
        return [
            [format_time(seconds * 1e6) if seconds else "-", f"{seconds / self.wall_s:.0%}", text]
            for text, seconds in self.parts.values()
        ]

    @property
    def sentence(self) -> str:
        text = (
            f"The run took {format_time(self.wall_s * 1e6)} (measured). Tuning could make it at "
            f"most {self.most_speedup:.2f}x as fast, if those collectives cost nothing."
        )
        return text if self.is_worth_tuning else f"{text} That is too little to bother."

    @property
    def json(self) -> dict[str, Any]:
        return {
            "wall_seconds": self.wall_s,
            "shares": {key: seconds / self.wall_s for key, (_, seconds) in self.parts.items()},
            "most_speedup": self.most_speedup,
            "worth_tuning": self.is_worth_tuning,
        }


def shares_of(calls: Sequence[CallCount], job: RecordedJob) -> Shares | None:
    """Return the shares, or None if the wall time is unknown or is of another layout."""
    if not job.wall_s or job.carried_to:
        return None
    in_mpi = (
        sum(own_time_of(call) for call in calls if call.is_tunable),
        sum(call.waiting_s for call in calls),
        sum(own_time_of(call) for call in calls if not call.is_tunable),
        job.other_mpi_s or 0.0,
    )
    scale = job.wall_s / max(job.wall_s, sum(in_mpi))
    tunable, waiting, others, other_mpi = (scale * seconds for seconds in in_mpi)
    return Shares(tunable, waiting, others, other_mpi, max(0.0, job.wall_s - sum(in_mpi)))
