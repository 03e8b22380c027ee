"""What the tuner asks of the batch job that it runs in, whichever scheduler granted it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from topology.errors import TunerError


@dataclass(frozen=True)
class ScheduledJob(ABC):
    job_id: str
    hosts: tuple[str, ...]  # the scheduler's names, in the order in which ranks fill them
    cpus_per_node: tuple[int, ...] | None = None  # by host
    tasks_per_node: tuple[int, ...] | None = None  # by host, if the job asked for a task count

    @property
    @abstractmethod
    def ends_at(self) -> float | None:
        """The job's end in epoch seconds, or None if it has no limit that the scheduler tells."""

    def topology_text(self) -> str | None:
        """Return the scheduler's description of the network, if it has one."""
        return None

    def crowding_warning(self, ppn: int) -> TunerError | None:
        """Return a warning if the job is known to have too few CPUs for this many ranks a node."""
        return None
