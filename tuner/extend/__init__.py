"""Extend a run's tuning to the job at hand. What finds a covered layout imports little."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.launch.schedulers import current_job
from topology.errors import TunerError
from topology.placement import Shape
from tuner.clock import Clock
from tuner.extend.folder import Covered, copy_run, locked
from tuner.messages import log
from tuner.request import Machine, parse_shapes

if TYPE_CHECKING:
    from tuner.run import Run


@dataclass(frozen=True)
class Order:
    """What a user asks of an extension. The folder and the allocation tell the rest."""

    folder: Path
    out: Path | None = None
    budget_s: float | None = None
    nodes: int | None = None
    ppn: int | None = None
    machine: Machine = field(default_factory=Machine)


@dataclass(frozen=True)
class Outcome:
    folder: Path  # that the job is to use
    shape: Shape | None
    state: str  # extended, covered or failed
    reason: str | None = None  # for a failure
    run: "Run | None" = None  # once it is extended

    @property
    def json(self) -> dict[str, Any]:
        """The folder's summary, and under `extend` what this command did."""
        layout = {"nodes": self.shape.nodes, "ppn": self.shape.ppn} if self.shape else {}
        own = {"state": self.state, "reason": self.reason, **layout}
        return Covered.read(self.folder).summary | {"extend": own}


def extend(order: Order, clock: Clock) -> Outcome:
    """Extend the folder, or its copy. Once the job has a folder to use, nothing is an error."""
    covered, folder = Covered.read(order.folder), order.out or order.folder
    shape = None
    try:
        shape = _layout(order, covered)
    except TunerError as error:
        reason = str(error)
    if folder.resolve() != order.folder.resolve():
        copy_run(order.folder, folder, shape)
        covered = Covered.read(folder)
    if shape and covered.includes(shape, order.budget_s):
        return Outcome(folder, shape, "covered")
    if shape:
        try:
            from tuner.extend.flow import extend_folder

            with locked(folder, create=True):
                pass  # from now on readers take the lock, long before anything is written
            run = extend_folder(folder, shape, order.machine, order.budget_s, clock)
            return Outcome(folder, shape, "extended" if run else "covered", run=run)
        except Exception as error:
            is_known = isinstance(error, TunerError | OSError)
            reason = str(error) if is_known else f"internal error: {error!r}"
    log.warning(f"the job goes on with the tuning that {folder} has: {reason}")
    return Outcome(folder, shape, "failed", reason)


def _layout(order: Order, covered: Covered) -> Shape:
    """Return the job's layout. Where the job names no ranks per node, they are as tuned."""
    job = current_job(os.environ)
    hosts = order.machine.hosts or (job.hosts if job else ())
    if not (nodes := order.nodes or len(hosts)):
        raise TunerError("there is no job to extend to", "run this inside one, or give --hosts")
    is_jobs = job and hosts == job.hosts and not order.ppn
    counts = set(job.tasks_per_node[:nodes]) if job and is_jobs and job.tasks_per_node else set()
    if len(counts) > 1:
        raise TunerError("no rule serves a job whose nodes have unequal numbers of ranks")
    ppn = order.ppn or min(counts, default=0) or covered.usual_ppn(nodes)
    return parse_shapes(str(nodes), str(ppn))[0]
