"""Tunes the Slurm testbed, then has a separate C program time the export in a later allocation.

    python -m evaluation.testbed_gain --coll bcast -- --no-pin --budget 2m
    python -m evaluation.testbed_gain --ragged --rivals --submit --coll bcast
    python -m evaluation.testbed_gain --coll allgather -- --assume-contiguous --sizes 8:64k

It needs root and Slurm. What follows `--` goes to `tuner search`. The library is the one that
mpi4py loads, so MPI4PY_LIBMPI chooses another.
"""

import argparse
import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from algorithms.candidate import Candidate
from algorithms.collectives import COLLECTIVES
from algorithms.mpich.catalog import algorithm_of, algorithms_for
from algorithms.mpich.cvars import PREFIX, forcing_cvars
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import SUPPORTED_VERSIONS, WAVE
from benchmarks.launch.census import CENSUS_COMMAND
from benchmarks.libraries import load_mpi
from benchmarks.worker.answers import Answers
from tests.testbed import Testbed, running_testbed
from topology.placement import Shape
from tuner.report.summary import label
from tuner.request import parse_collectives
from tuner.validation.statistics import geometric_mean

SIZES = (8, 1000, 24000, 200000, 1048576)
BLOCK_SIZES = (8, 1000, 8000, 65536)
_TIMEOUT_S = 900


def sizes_of(collective: str) -> tuple[int, ...]:
    called = COLLECTIVES[collective]
    if not called.size_key:
        return (4,)  # which the program ignores
    return BLOCK_SIZES if called.gathers or called.scatters else SIZES


def plainest(collective: str, name: str, **params: int | str) -> Candidate:
    algorithm = algorithm_of(Candidate(collective, name))
    assert algorithm
    plain = {parameter.name: parameter.values[0] for parameter in algorithm.parameters}
    return Candidate.of(collective, name, **(plain | params))


def rivals(collective: str) -> list[Candidate]:
    """What an engineer who knows MPICH might try, topology trees included."""
    if collective not in ("allreduce", "bcast", "reduce"):
        each = algorithms_for(collective, SUPPORTED_VERSIONS[0])
        return [plainest(collective, a.name) for a in each if Needs.POW2_RANKS not in a.needs]
    tree = {"reduce": "tsp_tree"}.get(collective, "tree")
    shapes = [("kary", 2), ("kary", 4), ("kary", 16), ("knomial_1", 4)]
    shapes += [("topology_aware", 2), ("topology_aware", 4), (WAVE, 2)]
    found = [plainest(collective, tree, tree_type=kind, k=k) for kind, k in shapes]
    if collective == "allreduce":
        exchanges = ("recexch", "recursive_multiplying", "k_reduce_scatter_allgather")
        found += [plainest(collective, name, k=k) for name in exchanges for k in (4, 16)]
        return [*found, plainest(collective, "ring"), plainest(collective, "recursive_doubling")]
    pipeline = {"bcast": "pipelined_tree"}.get(collective, tree)
    return found + [
        plainest(collective, pipeline, tree_type=kind, k=2, chunk_size=chunk_bytes)
        for kind in ("kary", "topology_aware")
        for chunk_bytes in (8192, 131072)
    ]


def build_timer(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    source, mpicc = Path(__file__).with_name("time_collectives.c"), load_mpi().program("mpicc")
    subprocess.run([mpicc, "-O2", "-o", folder / source.stem, source], check=True, timeout=120)


def run(bed: Testbed, script: str, folder: Path) -> str:
    result = bed.run(script, cwd=folder, timeout=_TIMEOUT_S)
    if result.returncode:
        raise SystemExit(f"{script} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def in_allocation(bed: Testbed, script: str) -> str:
    return f"salloc --quiet -N{len(bed.hosts)} bash -c {shlex.quote(script)}"


def launcher_on(bed: Testbed, folder: Path) -> str:
    """srun where it starts the library's ranks, and else the library's own mpiexec."""
    library, nodes = load_mpi(), len(bed.hosts)
    for kind in filter(None, library.srun_types):
        srun = f"srun --mpi={kind}"
        trial = bed.run(f"{srun} -N2 {shlex.join(CENSUS_COMMAND)}", cwd=folder)
        if not trial.returncode and Answers(trial.stdout.encode()).begun == 1:
            return srun
    return shlex.join(library.mpiexec("none").under_slurm().command(Shape(nodes), bed.hosts))


def time_us(
    bed: Testbed, launcher: str, collective: str, setting: str, repeats: int, folder: Path
) -> list[float]:
    program = f"{launcher} ./time_collectives {collective} {repeats}"
    script = f"{setting}\n{program} {' '.join(map(str, sizes_of(collective)))}"
    lines = run(bed, in_allocation(bed, script), folder).splitlines()
    return [json.loads(line)["time_us"] for line in lines if line.startswith("{")]


def forcing(candidate: Candidate, bed: Testbed) -> str:
    cvars = forcing_cvars(candidate) | {"COORDINATES_FILE": str(bed.state / "coords.txt")}
    return "export " + " ".join(f"{PREFIX}{name}={value}" for name, value in cvars.items())


def tune(bed: Testbed, words: Sequence[str], submit: bool, folder: Path) -> None:
    options = shlex.join([*words, "--nodes", str(len(bed.hosts))])
    began = time.monotonic()
    if submit:
        (folder / "profile.toml").write_text('[slurm]\npartition = "compute-0"\n')
        run(bed, f"tuner submit --profile profile.toml {options}", folder)
        run(bed, 'while [ -n "$(squeue -h)" ]; do sleep 1; done', folder)
    print(run(bed, in_allocation(bed, f"tuner search {options}"), folder))
    print(f"The search took {time.monotonic() - began:.0f} s.")


def report(collective: str, default: list[float], columns: Mapping[str, list[float]]) -> None:
    sizes = f" at {sizes_of(collective)} bytes, and overall" if default[1:] else ""
    print(f"\n{collective}, measured on the testbed: speed-up{sizes}")
    for name, times in columns.items():
        ratios = [before / after for before, after in zip(default, times, strict=True)]
        print(*(f"{r:5.2f}" for r in ratios), f"  {geometric_mean(ratios):5.2f}", name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coll", required=True)
    parser.add_argument("--ragged", action="store_true", help="11 nodes, 3 a switch, 6 a group")
    parser.add_argument("--rivals", action="store_true", help="also time a list of candidates")
    parser.add_argument("--submit", action="store_true", help="search through tuner submit")
    parser.add_argument("--folder", type=Path, help="keep the run here")
    parser.add_argument("search_options", nargs="*")
    options = parser.parse_args()
    testbed = (
        running_testbed(11, 3, 6, (400, 1500, 6000), 7) if options.ragged else running_testbed()
    )
    with tempfile.TemporaryDirectory() as scratch, testbed as bed:
        folder = options.folder or Path(scratch)
        build_timer(folder)
        tune(bed, ["--coll", options.coll, *options.search_options], options.submit, folder)
        time_under = partial(time_us, bed, launcher_on(bed, folder))
        for collective in parse_collectives(options.coll):
            default = time_under(collective, "", 7, folder)
            columns = {"tuned": time_under(collective, 'eval "$(tuner env tuner-out)"', 7, folder)}
            if options.rivals:
                for rival in rivals(collective):
                    columns[label(rival)] = time_under(collective, forcing(rival, bed), 3, folder)
                others = [default, *list(columns.values())[1:]]
                columns["best rival at each size"] = list(map(min, *others))
            report(collective, default, columns)


if __name__ == "__main__":
    main()
