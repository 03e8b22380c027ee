"""What a search leaves unsaid, taken from an application's calls."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from algorithms.collectives import COLLECTIVES
from algorithms.mpich.terms import whole_elements
from benchmarks.launch.schedulers import current_job
from topology.errors import TunerError
from topology.files import errors_at
from topology.placement import MAX_PPN, Shape
from topology.regions import regions_between
from topology.units import format_size
from tuner.messages import log
from tuner.request import (
    DEFAULT_BUFFER_BYTES,
    DEFAULT_SIZES,
    MAX_SIZE_BYTES,
    RecordedJob,
    Request,
    default_budget_s,
    parse_collectives,
    parse_hosts,
    parse_request,
    parse_shapes,
    parse_sizes,
)
from tuner.workload.calls import CallCount, Recording, read_recording
from tuner.workload.carrying import carried, world_of
from tuner.workload.weights import as_weight, calls_of, condensed, own_time_of, size_distance

LIBRARY_VARIABLE = "MPI4PY_LIBMPI"
# Each collective, layout and size is measured with all the others, so the lightest are left out.
_NEGLIGIBLE_SHARE = 0.02
_MOST_SHAPES = 6
_WARNED_SHARE = 0.1
_ALIKE_SIZES = size_distance(1, 2)
_DEFAULTS: dict[str, Any] = {"thread_level": "single"}

Key = TypeVar("Key", bound=Hashable)


@contextmanager
def search_request(calls: Sequence[Path] = (), **options: Any) -> Iterator[Request]:
    """Yield the request for the options of `tuner search`, which are None where not given.

    Search inside the `with` block, since only there does mpi4py load the recorded library.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if not calls:
        if missing := [f"--{name}" for name in ("coll", "nodes") if name not in given]:
            raise TunerError(f"give {' and '.join(missing)}, or --calls from tuner record")
        yield parse_request(**options | _DEFAULTS | given)
        return
    recording = read_recording(*calls, note=log.info)
    recording = replace(recording, calls=condensed(recording.calls))
    if recording.partial:
        log.warning(f"the recording is partial: {recording.partial}")
    recording, job = _on_the_layout_asked_for(recording, given)
    with errors_at(", ".join(map(str, calls))):
        found = _options_from(recording, options, given)
    request = replace(_request_for(recording, options | found | given, given), recorded=job)
    _warn_of_what_is_left_out(recording, request, given)
    with loading(_library_for(recording)):
        yield request


@contextmanager
def loading(library: Path | None) -> Iterator[None]:
    """Make mpi4py load this library, unless the user has named one."""
    if not library or os.environ.get(LIBRARY_VARIABLE):
        yield
        return
    os.environ[LIBRARY_VARIABLE] = str(library)
    try:
        yield
    finally:
        del os.environ[LIBRARY_VARIABLE]


def _on_the_layout_asked_for(
    recording: Recording, given: dict[str, Any]
) -> tuple[Recording, RecordedJob]:
    """Carry the calls to the largest layout that the flags name, unless they cover the job's."""
    world = world_of(recording.calls, recording.job)
    if not (world and given.keys() & {"nodes", "ppn"}):
        return recording, recording.job
    nodes, ppn = world[1], math.ceil(world[0] / world[1])
    shapes = parse_shapes(given.get("nodes", str(nodes)), given.get("ppn", str(ppn)))
    is_between = any(nodes in each.nodes and ppn in each.ppns for each in regions_between(shapes))
    if nodes * ppn == world[0] and (Shape(nodes, ppn) in shapes or is_between):
        return recording, recording.job
    weights, job = carried(list(map(as_weight, recording.calls)), recording.job, max(shapes))
    return replace(recording, calls=tuple(calls_of(weights))), job


def _options_from(
    recording: Recording, options: dict[str, Any], given: dict[str, Any]
) -> dict[str, Any]:
    calls = _tunable(recording, {})
    if not calls and not given.keys() >= {"coll", "nodes"}:
        raise TunerError(
            "no call can be tuned, since each is on one rank, between two "
            "groups, or on nodes with unequal numbers of ranks; record another layout"
        )
    found = dict(_DEFAULTS)
    if recording.thread_level:
        found["thread_level"] = recording.thread_level
    found["coll"] = ",".join(_heaviest(calls, lambda call: call.collective))
    if shapes := _shapes(recording):
        found["nodes"] = ",".join(str(shape.nodes) for shape in shapes)
        found["ppn"] = ",".join(str(shape.ppn) for shape in shapes)
    else:
        nodes = found["nodes"] = given.get("nodes") or str(_nodes_at_hand(options))
        if ppn := _ranks_per_node(recording, nodes):
            found["ppn"] = str(ppn)
    found["sizes"] = ",".join(map(str, _sizes_for(_tunable(recording, given))))
    return found


def _tunable(recording: Recording, given: dict[str, Any]) -> list[CallCount]:
    asked = parse_collectives(given.get("coll", "all"))
    return [call for call in recording.calls if call.is_tunable and call.collective in asked]


def _shapes(recording: Recording) -> list[Shape]:
    return [s for s in _heaviest(_tunable(recording, {}), lambda c: c.shape) if s][:_MOST_SHAPES]


def _ranks_per_node(recording: Recording, nodes: str) -> int | None:
    """Spread a job whose ranks alone are known evenly over the nodes, if that can be done."""
    if not recording.job_ranks or recording.job_nodes or not re.fullmatch("[1-9][0-9]{,8}", nodes):
        return None
    ppn, left_over = divmod(recording.job_ranks, int(nodes))
    return None if left_over or ppn > MAX_PPN else ppn


def _request_for(recording: Recording, options: dict[str, Any], given: dict[str, Any]) -> Request:
    calls, shapes = _tunable(recording, given), _shapes(recording)
    request = replace(parse_request(**options), weights=tuple(map(as_weight, recording.calls)))
    if shapes and not given.keys() & {"nodes", "ppn"}:
        request = replace(request, shapes=tuple(s for s in request.shapes if s in shapes))
    if "sizes" not in given:
        request = replace(request, most_buffer_bytes=_largest_buffer(calls, request))
    called = {(call.collective, call.shape) for call in calls}
    searches = sum(
        (name, shape) in called or (name, None) in called
        for name in request.collectives
        for shape in request.shapes
    )
    if searches and "budget" not in given:
        budget_s = default_budget_s(searches, request.shapes[:1], request.policy.selector)
        request = replace(request, budget_s=budget_s)
    return request


def _heaviest(calls: Sequence[CallCount], key_of: Callable[[CallCount], Key]) -> list[Key]:
    """Return the keys whose calls take the most time, until what remains is negligible."""
    times: dict[Key, float] = defaultdict(float)
    for call in calls:
        times[key_of(call)] += own_time_of(call)
    keys: list[Key] = []
    left = total = sum(times.values())
    for key in sorted(times, key=times.__getitem__, reverse=True):
        if keys and left <= _NEGLIGIBLE_SHARE * total:
            break
        keys.append(key)
        left -= times[key]
    return keys


def _sizes_for(calls: Sequence[CallCount]) -> list[int]:
    """Return the heaviest of each group of like sizes, and both ends, where rules stop."""
    sized = [call for call in calls if call.size_bytes]
    used = _heaviest(sized, lambda call: whole_elements(min(call.size_bytes, MAX_SIZE_BYTES)))
    # Counts alone say little about time, so such a file adds to the usual sizes.
    is_timed = used and all(call.seconds is not None for call in calls)
    sizes = [] if is_timed else list(parse_sizes(DEFAULT_SIZES))
    for size in used:
        if all(size_distance(size, other) >= _ALIKE_SIZES for other in sizes):
            sizes.append(size)
    return sorted({*sizes, min(sizes + used), max(sizes + used)})


def _largest_buffer(calls: Sequence[CallCount], request: Request) -> int:
    """Return the calls' largest buffer, so that a broadcast's sizes are not also gathered."""
    ranks = max(shape.ranks for shape in request.shapes)
    buffers = (
        COLLECTIVES[call.collective].buffer_bytes(
            next((size for size in request.sizes if size >= call.size_bytes), request.sizes[-1]),
            ranks,
        )
        for call in calls
    )
    return max([DEFAULT_BUFFER_BYTES, *buffers])


def _nodes_at_hand(options: dict[str, Any]) -> int:
    allocation = current_job(os.environ)
    if hosts := parse_hosts(options["hosts"]) or (allocation and allocation.hosts):
        return len(hosts)
    raise TunerError("the calls do not say on how many nodes they ran; give --nodes")


def _library_for(recording: Recording) -> Path | None:
    recorded, named = recording.library, os.environ.get(LIBRARY_VARIABLE)
    if recorded and not os.path.isfile(recorded):  # noqa: PTH113 (Path's raises on odd names)
        log.warning(f"the recorded {recorded} is not here, so mpi4py's own library is tuned")
        return None
    if recorded and named and Path(named).resolve() != recorded.resolve():
        log.warning(f"the program loaded {recorded}, but {LIBRARY_VARIABLE} has {named} tuned")
    return recorded


def _warn_of_what_is_left_out(
    recording: Recording, request: Request, given: dict[str, Any]
) -> None:
    calls = [call for call in recording.calls if call.is_tunable]
    nodes, ppns = {s.nodes for s in request.shapes}, {s.ppn for s in request.shapes}

    def layout(call: CallCount) -> Shape:
        return call.shape or request.shapes[0]

    misses: dict[str, Callable[[CallCount], bool]] = {
        "coll": lambda call: call.collective not in request.collectives,
        "sizes": lambda call: (
            call.size_bytes > request.sizes[-1] or 0 < 4 * call.size_bytes < request.sizes[0]
        ),
        "nodes": lambda call: not min(nodes) <= layout(call).nodes <= max(nodes),
        "ppn": lambda call: layout(call).ppn not in ppns,
    }
    total = sum(map(own_time_of, calls))
    for flag, is_missed in misses.items():
        missed = [call for call in calls if is_missed(call)]
        if flag in given and (time := sum(map(own_time_of, missed))) > _WARNED_SHARE * total:
            most = max(missed, key=own_time_of)
            log.warning(
                f"--{flag} leaves out {time / total:.0%} of the time that can be tuned, such as "
                f"{most.collective} of {format_size(most.size_bytes)} on {layout(most)}; "
                "without it, the calls decide"
            )
    level = request.machine.thread_level
    if recording.thread_level and (level == "multiple") != (recording.thread_level == "multiple"):
        log.warning(f"the program ran at thread level {recording.thread_level}, not {level}")
