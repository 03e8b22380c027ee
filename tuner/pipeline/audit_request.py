"""Fill in what `tuner audit` was not told, from the allocation."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from algorithms.hierarchical.steps import are_available
from benchmarks.launch.profile import default_ppn, load_profile
from benchmarks.launch.schedulers import current_job
from topology.errors import TunerError
from topology.files import scratch_folder
from topology.placement import MAX_PPN
from tuner.clock import AUDIT_BUDGET_S, EXPORTING_BUDGET_S
from tuner.messages import log
from tuner.request import Request, parse_hosts
from tuner.workload.scope import search_request
from tuner.workload.weights import calls_of, own_time_of

USUAL_BAR, _LEAST_BAR, _MOST_BAR = 1.3, 1.1, 1000


@dataclass(frozen=True)
class AuditRequest:
    search: Request  # for one layout
    bar: float  # the least speed-up that is a cliff
    exports: bool
    takes_all: bool  # whether the user left the collectives to us


@contextmanager
def audit_request(
    out: Path | None,
    no_selector: bool,
    min_speedup: float | None,
    calls: Sequence[Path],
    **options: Any,
) -> Iterator[AuditRequest]:
    """Yield the request for the options of `tuner audit`, which are None where not given.

    With no `out`, the audit works in a folder below the current one, which the nodes can see.
    """
    bar = USUAL_BAR if min_speedup is None else min_speedup
    if not _LEAST_BAR <= bar <= _MOST_BAR:
        raise TunerError(f"--min-speedup must be from {_LEAST_BAR} to {_MOST_BAR}")
    if not (no_selector or are_available()):
        log.warning("with no C compiler, only the library's own algorithms are raced")
        no_selector = True
    given = {name: value for name, value in options.items() if value is not None}
    usual = {"budget": str(EXPORTING_BUDGET_S if out else AUDIT_BUDGET_S)}
    usual |= {} if calls else {"coll": "all", **_layout_at_hand(given)}
    policy = {"selector": not no_selector, "no_pin": True, "seed": 0}
    with ExitStack() as stack:
        folder = out or stack.enter_context(scratch_folder(Path.cwd()))
        asked = options | usual | given | policy
        request = stack.enter_context(search_request(calls, out=folder, **asked))
        if request.shapes[1:] and not calls:
            raise TunerError("an audit takes one layout; give --nodes and --ppn one number each")
        times = dict.fromkeys(request.shapes, 0.0)
        for call in calls_of(request.weights):
            if call.shape in times:
                times[call.shape] += own_time_of(call)
        request = replace(request, shapes=(max(times, key=times.__getitem__),))
        yield AuditRequest(request, bar, bool(out), "coll" not in given)


def _layout_at_hand(given: dict[str, Any]) -> dict[str, str]:
    """Return all the nodes, with the job's own ranks on each. A lone node is filled."""
    job = None if given.get("hosts") else current_job(os.environ)
    hosts = job.hosts if job else parse_hosts(given.get("hosts"))
    nodes = given.get("nodes", str(len(hosts) or 1))
    ppn = min(job.tasks_per_node) if job and job.tasks_per_node else 0
    if nodes == "1" and ppn < 2:
        ppn = job.cpus_per_node[0] if job and job.cpus_per_node else len(os.sched_getaffinity(0))
    return {
        "nodes": nodes,
        "ppn": str(min(MAX_PPN, ppn or default_ppn(load_profile(given.get("profile"))))),
    }
