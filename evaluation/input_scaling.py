"""Measures how reading users' files scales, and how soon files past the limits are refused.

    python evaluation/input_scaling.py

Exits 1 if ten times the input costs over twenty times the time or memory, if 10,000 nodes take
over 2 s, or if a refusal is not an exit status of 2 within 5 s and 2 GiB.
"""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.libraries import load_mpich
from topology.sources import load_topology
from tuner.cli.output import print_table
from tuner.workload.calls import read_recording
from tuning_json.mpich.lint import lint_file

USUAL = 10_000  # nodes or rows
MOST_RATIO = 20
MOST_READ_S, MOST_REFUSAL_S, MOST_REFUSAL_MIB = 2.0, 5.0, 2048
PER_SWITCH, PER_GROUP = 20, 25

SHOW = ("topology", "show")
CHECK = ("check",)
CALLS = ("search", "--coll", "bcast", "--nodes", "4", "--backend", "model", "--calls")


def switches(nodes: int) -> Iterator[tuple[str, str, str]]:
    """Yield each switch's name, kind and members. Nodes come singly, which is slowest to read."""
    leaves = nodes // PER_SWITCH
    for leaf in range(leaves):
        yield f"s{leaf}", "nodes", ",".join(f"n{leaf + i * leaves}" for i in range(PER_SWITCH))
    for first in range(0, leaves, PER_GROUP):
        yield f"g{first}", "children", f"s[{first}-{first + PER_GROUP - 1}]"


def conf(nodes: int) -> str:
    lines = (f"SwitchName={name} {kind}={members}\n" for name, kind, members in switches(nodes))
    return "".join(lines).replace("children", "Switches")


def yaml(nodes: int) -> str:
    entries = (f"    - switch: {s}\n      {kind}: {names}\n" for s, kind, names in switches(nodes))
    return "- topology: t\n  tree:\n    switches:\n" + "".join(entries)


def toml(nodes: int) -> str:
    leaves = [members for _, kind, members in switches(nodes) if kind == "nodes"]
    groups = [leaves[first : first + PER_GROUP] for first in range(0, len(leaves), PER_GROUP)]
    return f"version = 1\ngroups = {json.dumps(groups)}\n"


def kubectl(nodes: int) -> str:
    def labels(switch: int) -> dict[str, str]:
        prefix = "cloud.google.com/gce-topology-"
        return {f"{prefix}block": f"b{switch // PER_GROUP}", f"{prefix}subblock": f"s{switch}"}

    items = [{"name": f"n{i}", "labels": labels(i // PER_SWITCH)} for i in range(nodes)]
    return json.dumps({"items": [{"metadata": item} for item in items]}, indent=4)


def coordinates(nodes: int) -> str:
    places = (divmod(rank // PER_SWITCH, PER_GROUP) for rank in range(nodes))
    return "#\n" + "".join(f"{rank}: {g} {s} -1\n" for rank, (g, s) in enumerate(places))


def calls(rows: int) -> str:
    return "collective,bytes,count\n" + "".join(f"MPI_Bcast,{row},7\n" for row in range(rows))


def tuning(count: int) -> str:
    """Return a tuning file with about a tenth of `count` rules."""
    leaf: dict[str, object] = {"algorithm=MPIR_Bcast_intra_binomial": {}}
    sizes = {f"avg_msg_size<={8 << i}": leaf for i in range(9)} | {"avg_msg_size=any": leaf}
    ranks = {f"comm_size<={n}": sizes for n in range(1, count // 100)} | {"comm_size=any": sizes}
    return json.dumps({"collective=bcast": {"comm_type=intra": ranks}}, indent=1)


def alias_bomb() -> str:
    levels = (f"  a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30))
    return "- topology: &a0 t\n" + "".join(levels)


def many_lists() -> str:
    return "".join(f"SwitchName=s{i} Nodes={'x' * 200}[1-199999]\n" for i in range(1000))


TOO_MUCH: dict[str, tuple[tuple[str, ...], Callable[[], str]]] = {
    "host list of 10^10": (SHOW, lambda: "SwitchName=s Nodes=r[0-99999]n[0-99999]"),
    "1,000 long host lists": (SHOW, many_lists),
    "conf, 300,000 nodes": (SHOW, lambda: conf(300_000)),
    "conf, 900,000 switches": (SHOW, lambda: "SwitchName=s\n" * 900_000),
    "conf, 49,000 levels": (
        SHOW,
        lambda: (
            "SwitchName=s0 Nodes=n\n"
            + "".join(f"SwitchName=s{i + 1} Switches=s{i}\n" for i in range(49_000))
        ),
    ),
    "300 MiB file": (SHOW, lambda: "#" * (300 << 20)),
    "TOML, 10^18 nodes": (
        SHOW,
        lambda: "groups = 1000000\nswitches_per_group = 1000000\nnodes_per_switch = 1000000",
    ),
    "TOML, 200,000 nested": (SHOW, lambda: "groups = " + "[" * 200_000),
    "TOML, 200,000 dotted": (SHOW, lambda: "version = 1\n" + "a." * 200_000 + "a = 1"),
    "TOML, 5M numbers": (SHOW, lambda: "groups = [[" + "1," * 5_000_000 + "]]"),
    "TOML, 5M names": (SHOW, lambda: 'groups = [["' + "n1," * 5_000_000 + '"]]'),
    "YAML alias bomb": (SHOW, alias_bomb),
    "YAML, 200,000 nested": (SHOW, lambda: "- topology: t\n  tree:\n    " + "- " * 200_000),
    "YAML, 5M values": (SHOW, lambda: "- topology: t\n  tree: [" + "1," * 5_000_000 + "]"),
    "JSON, 200,000 nested": (SHOW, lambda: '{"a":' * 200_000 + "1" + "}" * 200_000),
    "JSON, 60M values": (SHOW, lambda: '{"items": [' + "{}," * 60_000_000 + "{}]}"),
    "JSON, 250,000 nodes": (SHOW, lambda: kubectl(250_000)),
    "900,000 coordinates": (SHOW, lambda: coordinates(900_000)),
    "700,000 calls": (CALLS, lambda: calls(700_000)),
    "tuning, 200,000 nested": (CHECK, lambda: '{"a":' * 200_000 + "{}" + "}" * 200_000),
    "tuning, 300 MiB": (CHECK, lambda: " " * (300 << 20) + "{}"),
}

# The parent is fresh and small, since a child's peak memory starts at its parent's.
_METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[1:], capture_output=True, timeout=60).returncode
peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(status, time.perf_counter() - began, peak_mib)
"""


def cost(read: Callable[[Path], object], path: Path) -> tuple[float, float]:
    """Return the best processor time of three reads in seconds, and the peak memory in MiB."""
    times_s = []
    for _ in range(3):
        began = time.process_time()
        read(path)
        times_s.append(time.process_time() - began)
    tracemalloc.start()
    read(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times_s), peak_bytes / 2**20


def measure_scaling(path: Path) -> bool:
    version = load_mpich().version
    readers: dict[Callable[[int], str], Callable[[Path], object]] = {
        **dict.fromkeys((toml, conf, yaml, kubectl, coordinates), load_topology),
        calls: read_recording,
        tuning: lambda path: lint_file(path, version),
    }
    rows = []
    for write, read in readers.items():
        costs = []
        for count in (USUAL, 10 * USUAL):
            path.write_text(write(count))
            costs.append(cost(read, path))
        (time_s, mib), (larger_s, larger_mib) = costs
        ratios = (larger_s / time_s, larger_mib / mib)
        verdict = "ok" if max(ratios) <= MOST_RATIO and time_s <= MOST_READ_S else "MISSED"
        figures = [f"{time_s:.3f} s", f"{mib:.1f} MiB", *(f"{ratio:.1f}x" for ratio in ratios)]
        rows.append([write.__name__, *figures, verdict])
    print(f"Measured: {USUAL:,} nodes or rows, {USUAL // 10:,} rules, and ten times as many")
    print_table(["input", "time", "memory", "time", "memory", ""], rows, "<>>>><")
    return all(row[-1] == "ok" for row in rows)


def measure_refusals(path: Path) -> bool:
    rows = []
    for name, (words, write) in TOO_MUCH.items():
        path.write_text(write())
        command = [sys.executable, "-c", _METER, sys.executable, "-m", "tuner", *words, str(path)]
        status, time_s, mib = map(float, subprocess.check_output(command, cwd=path.parent).split())
        is_met = status == 2 and time_s <= MOST_REFUSAL_S and mib <= MOST_REFUSAL_MIB
        figures = [f"{status:.0f}", f"{time_s:.2f} s", f"{mib:.0f} MiB"]
        rows.append([name, *figures, "ok" if is_met else "MISSED"])
    print("\nMeasured: whole commands on input past the limits")
    print_table(["input", "exit", "time", "memory", ""], rows, "<>>><")
    return all(row[-1] == "ok" for row in rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        met = [measure_scaling(path), measure_refusals(path)]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
