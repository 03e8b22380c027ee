"""Tunes the Slurm testbed, then has a separate C program time the export in a later allocation.

    python -m evaluation.testbed_gain --coll bcast -- --no-pin --budget 2m
    python -m evaluation.testbed_gain --form even --rivals --both --coll bcast,reduce
    python -m evaluation.testbed_gain --coll allgather -- --assume-contiguous --sizes 8:64k
    python -m evaluation.testbed_gain --intel-autotuner --coll bcast -- --selector

It needs root and Slurm. What follows `--` goes to `tuner search`. The library is the one that
mpi4py loads, so MPI4PY_LIBMPI chooses another. Intel's autotuner does nothing unless the processor
is Intel's.
"""

import argparse
import json
import math
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.mpich.catalog import algorithm_of, algorithms_for
from algorithms.mpich.cvars import PREFIX, forcing_cvars
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import SUPPORTED_VERSIONS, WAVE
from benchmarks.launch.census import CENSUS_COMMAND
from benchmarks.libraries import load_mpi
from benchmarks.worker.answers import Answers
from tests.testbed import Testbed, running_testbed
from tests.testbed.forms import FORMS, sizes_of
from topology.placement import Shape
from tuner.report.summary import label
from tuner.request import parse_collectives, parse_sizes
from tuner.validation.statistics import geometric_mean

_TIMEOUT_S = 900
_REPEATS = 7
_UNTIMED_REPEATS = 20  # what the warm-ups, the launch and setting the clocks are worth
_INTEL_ALGORITHMS = 40
_ALIASES = ("nb", "sched_binomial", "sched_reduce_scatter_gather")  # of others on the list

TimeUnder = Callable[[str, int], list[float]]  # each size's time, given shell lines and repeats


def plainest(collective: str, name: str, **params: int | str) -> Candidate:
    algorithm = algorithm_of(Candidate(collective, name))
    assert algorithm
    plain = {parameter.name: parameter.values[0] for parameter in algorithm.parameters}
    return Candidate.of(collective, name, **(plain | params))


def rivals(collective: str) -> list[Candidate]:
    """Return what an engineer who knows MPICH might try, topology trees included."""
    each = algorithms_for(collective, SUPPORTED_VERSIONS[0])
    if collective not in ("allreduce", "bcast", "reduce"):
        return [plainest(collective, a.name) for a in each if Needs.POW2_RANKS not in a.needs]
    tree = {"reduce": "tsp_tree"}.get(collective, "tree")
    shapes = [("kary", 16), ("knomial_1", 4), ("topology_aware", 4), (WAVE, 2)]
    found = [plainest(collective, tree, tree_type=kind, k=k) for kind, k in shapes]
    fixed = (a.name for a in each if not a.parameters and Needs.PARENT_COMM not in a.needs)
    found += [plainest(collective, name) for name in fixed if name not in _ALIASES]
    if collective == "allreduce":
        exchanges = ("recexch", "recursive_multiplying", "k_reduce_scatter_allgather")
        return found + [plainest(collective, name, k=k) for name in exchanges for k in (4, 16)]
    pipeline = {"bcast": "pipelined_tree"}.get(collective, tree)
    return found + [
        plainest(collective, pipeline, tree_type=kind, k=2, chunk_size=chunk_bytes)
        for kind in ("knomial_1", "topology_aware")
        for chunk_bytes in (8192, 131072)
    ]


def build_timer(folder: Path, *flags: str) -> None:
    folder.mkdir(exist_ok=True)
    source, mpicc = Path(__file__).with_name("time_collectives.c"), load_mpi().program("mpicc")
    command = [str(mpicc), "-O2", *flags, "-o", str(folder / source.stem), str(source)]
    subprocess.run(command, check=True, timeout=120)


def run(bed: Testbed, script: str, folder: Path) -> str:
    result = bed.run(script, cwd=folder, timeout=_TIMEOUT_S)
    if result.returncode:
        raise SystemExit(f"{script} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def in_allocation(bed: Testbed, script: str, nodes: str = "") -> str:
    """Return a command that runs the script in an allocation of `nodes`, or else of all nodes."""
    return f"salloc --quiet {nodes or f'-N{len(bed.hosts)}'} bash -c {shlex.quote(script)}"


def launcher_on(bed: Testbed, folder: Path) -> str:
    """Return srun's command if it can start the library's ranks, and else the library's mpiexec."""
    library, nodes = load_mpi(), len(bed.hosts)
    for kind in filter(None, library.srun_types):
        srun = f"srun --mpi={kind}"
        trial = bed.run(f"{srun} -N2 {shlex.join(CENSUS_COMMAND)}", cwd=folder)
        if not trial.returncode and Answers(trial.stdout.encode()).begun == 1:
            return srun
    return shlex.join(library.mpiexec("none").under_slurm().command(Shape(nodes), bed.hosts))


def time_us(
    bed: Testbed,
    nodes: str,
    launcher: str,
    folder: Path,
    collective: str,
    setting: str,
    repeats: int,
    sizes: Sequence[int] = (),
) -> list[float]:
    program = f"{launcher} ./time_collectives {collective} {repeats}"
    script = f"{setting}\n{program} {' '.join(map(str, sizes or sizes_of(collective)))}"
    lines = run(bed, in_allocation(bed, script, nodes), folder).splitlines()
    return [json.loads(line)["time_us"] for line in lines if line.startswith("{")]


def forcing(candidate: Candidate, bed: Testbed) -> str:
    cvars = forcing_cvars(candidate) | {"COORDINATES_FILE": str(bed.state / "coords.txt")}
    return "export " + " ".join(f"{PREFIX}{name}={value}" for name, value in cvars.items())


def tune(bed: Testbed, words: Sequence[str], submit: bool, folder: Path) -> float:
    """Run a search on the testbed, and return the seconds that it took."""
    options = shlex.join([*words, "--nodes", str(len(bed.hosts))])
    began = time.monotonic()
    if submit:
        (folder / "profile.toml").write_text('[slurm]\npartition = "compute-0"\n')
        run(bed, f"tuner submit --profile profile.toml {options}", folder)
        run(bed, 'while [ -n "$(squeue -h)" ]; do sleep 1; done', folder)
    print(run(bed, in_allocation(bed, f"tuner search {options}"), folder))
    print(f"The search took {(took_s := time.monotonic() - began):.0f} s.")
    return took_s


def intel_autotuned(time_under: TimeUnder, repeats: int, file: str) -> str:
    """Let Intel MPI tune itself on the calls that are timed. Return the lines that load that."""
    # It tries a few dozen algorithms in turn, and the iterations are for each of them.
    iterations, began = max(1, repeats // _INTEL_ALGORITHMS - 1), time.monotonic()
    time_under(
        f"export I_MPI_TUNING_MODE=auto I_MPI_TUNING_BIN_DUMP={file} "
        f"I_MPI_TUNING_AUTO_ITER_NUM={iterations} I_MPI_TUNING_AUTO_WARMUP_ITER_NUM=1",
        repeats,
    )
    print(f"Intel's autotuner had {repeats} calls a size, in {time.monotonic() - began:.0f} s.")
    return f"test -s {file} || exit; export I_MPI_TUNING_BIN={file}"


def print_ratios(times: Sequence[float], others: Sequence[float], name: str) -> None:
    ratios = [time / other for time, other in zip(times, others, strict=True)]
    print(*(f"{r:5.2f}" for r in ratios), f"  {geometric_mean(ratios):5.2f}", name, flush=True)


def report(default: list[float], columns: Mapping[str, list[float]]) -> None:
    for name, times in columns.items():
        print_ratios(default, times, name)


def best_forced(
    time_under: TimeUnder, bed: Testbed, collective: str, default: list[float]
) -> list[float]:
    """Return the best rival's time at each size. It is timed again, so that luck picks nothing."""
    first = {rival: time_under(forcing(rival, bed), 2) for rival in rivals(collective)}
    report(default, {label(rival): times for rival, times in first.items()})
    winners = [min(first, key=lambda rival: first[rival][size]) for size in range(len(default))]
    again = (time_under(forcing(rival, bed), _REPEATS) for rival in dict.fromkeys(winners))
    return list(map(min, default, *again))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coll", required=True)
    parser.add_argument("--form", choices=FORMS, default="uneven", help="of the testbed")
    parser.add_argument("--sizes", type=parse_sizes, help="at which the C program times")
    parser.add_argument("--rivals", action="store_true", help="also force MPICH's algorithms")
    parser.add_argument("--both", action="store_true", help="search again, with --selector")
    parser.add_argument("--intel-autotuner", action="store_true", help="give it as long as we took")
    parser.add_argument("--submit", action="store_true", help="search through tuner submit")
    parser.add_argument("--folder", type=Path, help="keep the run here")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_args()
    form = FORMS[options.form]
    searches: dict[str, list[str]] = {"tuned": []}
    searches |= {"selector": ["--selector"]} if options.both else {}
    with tempfile.TemporaryDirectory() as scratch, running_testbed(*form) as bed:
        folder = options.folder or Path(scratch)
        build_timer(folder)
        for name, flags in searches.items():
            words = ["--coll", options.coll, "--out", name, *flags, *options.search_options]
            took_s = tune(bed, words, options.submit, folder)
        launcher, collectives = launcher_on(bed, folder), parse_collectives(options.coll)
        for timed in (*collectives, *["alltoallv_skewed"] * ("alltoallv" in collectives)):
            collective = timed.removesuffix("_skewed")
            sizes = options.sizes or sizes_of(collective)
            time_under = partial(time_us, bed, "", launcher, folder, timed, sizes=sizes)
            print(f"\n{timed}, measured on the testbed: speed-up at {sizes} B, and overall")
            began = time.monotonic()
            default = time_under("", _REPEATS)
            repeat_s = (time.monotonic() - began) / (_REPEATS + _UNTIMED_REPEATS)
            columns = {n: time_under(f'eval "$(tuner env {n})"', _REPEATS) for n in searches}
            tuned = list(columns.values())[-1]
            if options.intel_autotuner:
                repeats = math.ceil(took_s / len(collectives) / repeat_s)
                setting = intel_autotuned(time_under, repeats, f"intel-{collective}.dat")
                columns["Intel's autotuner"] = time_under(setting, _REPEATS)
            if options.rivals:
                best = best_forced(time_under, bed, collective, default)
                for name in searches:
                    print_ratios(best, columns[name], f"{name}, over the best rival")
                columns["the best rival at each size"] = best
            report(default, columns)
            bounds = [form.bound_us(collective, size) for size in sizes]
            print_ratios(tuned, bounds, "the tuned time over the network's bound")


if __name__ == "__main__":
    main()
