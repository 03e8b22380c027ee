"""Measures our own work in `tuner extend`, `tuner env` and the selector's start, on many nodes.

    python -m evaluation.extend_scaling

The run is the model's, for 16 x 64 with the selector. A stand-in for the launcher answers for all
ranks with made-up times, so the figures are the processor time and memory of our side alone. It
exits with 1 if 10,240 x 64 takes 10 s or 1 GiB in all, or grows faster than n log n from 640 x 64.
"""

import ctypes
import json
import math
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks.libraries import load_mpi
from benchmarks.preload import selector
from benchmarks.worker import OWN_ALGORITHM
from benchmarks.worker.answers import answer

NODE_COUNTS, PPN, PER_SWITCH, PER_GROUP = (640, 10_240), 64, 32, 256
MOST_S, MOST_MIB = 10.0, 1024
_SELF = (sys.executable, "-m", "evaluation.extend_scaling")
_TIMEOUT_S = 400


def ranks(nodes: str, library: str, *program: str) -> None:
    """Answer as a job's rank 0 would. All that is tuned beats the default, and our own most."""
    count, is_tuned = int(nodes) * PPN, "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE" in os.environ
    same = {"slurm_name": "", "library": library, "cores": PPN, "work_s": 0.001}
    blocks = (list(range(first, first + PPN)) for first in range(0, count, PPN))
    answer([{"ranks": ranks, "hostname": f"n{node}", **same} for node, ranks in enumerate(blocks)])
    while request := json.loads(sys.stdin.readline()):
        if request["do"] == "check":
            answer([0] * len(request["cases"]))
            continue
        is_own = OWN_ALGORITHM in request["cvars"] and request["size_bytes"] > 1000
        share = 0.4 if is_own else 0.6 if request["cvars"] or is_tuned else 1.0
        answer([share * (1e-4 + request["size_bytes"] * 1e-10)])


def tuner(*words: str) -> None:
    """Run a command in this process, and then say what that took."""
    from tuner.cli import cli

    with suppress(SystemExit):
        cli(words, standalone_mode=False)
    _say_usage(time.process_time())


def start(library: str, table: str, coordinates: str, nodes: str) -> None:
    began_s = time.process_time()
    if ctypes.CDLL(library).start(table.encode(), coordinates.encode(), int(nodes), PPN) < 1:
        sys.exit("the selector has no algorithm of its own to start")
    _say_usage(time.process_time() - began_s)


def _say_usage(seconds: float) -> None:
    print(f"\n{seconds} {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}")


def measured(*words: object) -> tuple[str, float, float]:
    """Return what one of the functions above prints, its seconds and its MiB."""
    command = [*_SELF, *map(str, words)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=_TIMEOUT_S
    )
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    seconds, mib = map(float, usage.split())
    return output, seconds, mib


def small_run(folder: Path) -> None:
    """Search by the model, and pass the run off as measured, so that an extension launches."""
    options = f"--coll allreduce,bcast,reduce --nodes 16 --ppn {PPN} --sizes 8:1M --selector"
    measured(
        "tuner", "search", *options.split(), "--backend=model", "--budget=10s", "--out", folder
    )
    store = folder / "store.jsonl"
    store.write_text(store.read_text().replace('"source":"predicted"', '"source":"measured"'))
    (folder / "env.sh").unlink()  # which names the source


def topology_file(nodes: int, folder: Path) -> Path:
    switches = [f"n[{first}-{first + PER_SWITCH - 1}]" for first in range(0, nodes, PER_SWITCH)]
    step = PER_GROUP // PER_SWITCH
    groups = [switches[first : first + step] for first in range(0, len(switches), step)]
    (file := folder / "topology.toml").write_text(f"version = 1\ngroups = {json.dumps(groups)}\n")
    return file


def usage_at(nodes: int, folder: Path) -> dict[str, tuple[float, float]]:
    library, out = load_mpi(), folder / str(nodes)
    job = ["--hosts", f"n[0-{nodes - 1}]", "--topology", topology_file(nodes, folder)]
    launcher = shlex.join([*_SELF, "ranks", "{nodes}", str(library)])
    words = ["extend", folder / "small", "--out", out, "--launcher", launcher, *job, "--json"]
    extended, *extending = measured("tuner", *words)
    if (outcome := json.loads(extended)["extend"])["state"] != "extended":
        sys.exit(f"the extension failed: {outcome['reason']}")
    lines, *setting = measured("tuner", "env", out, *job)
    variables = dict(re.findall(r"export (\w+)=(\S+)", lines))
    harness = shutil.copy(Path(__file__).with_name("selector_start.c"), out)
    built = selector.build_selector(library, [f"-I{Path(selector.__file__).parent}", str(harness)])
    files = (variables[name] for name in (selector.TABLE_VARIABLE, selector.COORDINATES_VARIABLE))
    _, *starting = measured("start", built, *files, nodes)
    found = {"tuner extend": extending, "tuner env": setting, "the selector's start": starting}
    return {name: (seconds, mib) for name, (seconds, mib) in found.items()}


def main(arguments: Sequence[str]) -> int:
    if arguments:
        globals()[arguments[0]](*arguments[1:])
        return 0
    totals = []
    with tempfile.TemporaryDirectory() as scratch:
        small_run(Path(scratch, "small"))
        for nodes in NODE_COUNTS:
            usage = usage_at(nodes, Path(scratch))
            seconds, mib = zip(*usage.values(), strict=True)
            totals.append((sum(seconds), sum(mib)))
            for name, (each_s, each_mib) in (usage | {"in all": totals[-1]}).items():
                print(
                    f"{nodes:6} x {PPN}  {name:<21}{each_s:5.1f} s {each_mib:5.0f} MiB (measured)"
                )
    few, many = (nodes * PPN for nodes in NODE_COUNTS)
    growth = many * math.log(many) / (few * math.log(few))
    (few_s, _), (many_s, many_mib) = totals
    return int(many_s >= MOST_S or many_mib >= MOST_MIB or many_s > growth * few_s)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
