"""What a job gets by sourcing an export, held to what real MPICH then runs."""

import errno
import json
import math
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from algorithms.candidate import Candidate
from algorithms.mpich.terms import WAVE
from algorithms.trees import build_tree, tree_key
from benchmarks.evaluators.interface import Point
from benchmarks.evaluators.model import ModelEvaluator
from tests.programs import HERE, build_program, launch, run_awkward_calls
from tests.safety.support import DEEP_WAVE, pin_plan, placement_of, rule, selector_plan, tree
from tests.support import tuner
from tests.tuner.runs import export, exported_run, mpich_on, variables_after
from topology.coordinates import NOWHERE
from topology.errors import TunerError
from topology.placement import Shape
from tuner.clock import Clock
from tuner.plan import Plan
from tuner.search.bench import Bench
from tuner.storage.store import Store
from tuner.validation.verify import verify

TUNING_FILE = "MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE"
SHAPE = Shape(5)
KNOMIAL = tree("bcast", "tree", "knomial_2", k=3)
AWARE = tree("bcast", "tree", "topology_aware")
FLAT_WAVE = tree("allreduce", "tree", WAVE)
DEEP = FLAT_WAVE.with_params(**DEEP_WAVE)
HANDED_OVER = tree("reduce", "tsp_tree", "kary", k=3)
FILE_RULES = (
    rule(KNOMIAL, SHAPE, 64, 1024),
    rule(HANDED_OVER, SHAPE, 64, 1024),
    rule(Candidate("allreduce", "ring"), SHAPE, 8, 1 << 20),
)
PINNED = Plan(FILE_RULES) + pin_plan(AWARE)
PINNED += pin_plan(FLAT_WAVE, rule(DEEP, SHAPE, 4096, 8192), assumes_no_spawn=True)
SELECTED = Plan(FILE_RULES) + selector_plan(rule(AWARE, SHAPE, 512, 4096), rule(DEEP, SHAPE, 8, 64))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / 'Ann\'s "run" $(date)'


def trees_that_ran(library, environment, calls, cwd, shape=SHAPE):
    """For each `CALL:BYTES`, the parents that MPICH dumped, or None where it ran no tree."""
    requests = [f"{call}:world:sum" for call in calls]
    program = build_program(library.program("mpicc"), HERE / "probe.c")
    dumping = environment | {"MPIR_CVAR_COLL_TREE_DUMP": 1}
    result = launch(library, shape, dumping, [program, "init", *requests], cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    dumps = [map(json.loads, re.findall(f"probe {r} (.*)", result.stdout)) for r in requests]
    ranks = [sorted((d["rank"], d["parent"]) for d in call if d) for call in dumps]
    return [tuple(parent for _, parent in call) or None for call in ranks]


def parents(candidate, shape=SHAPE):
    return build_tree(tree_key(candidate), placement_of(shape)).parent


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (
            Plan(FILE_RULES),
            {"bcast:60": None, "bcast:64": KNOMIAL, "bcast:1028": None, "reduce:64": HANDED_OVER},
        ),
        (
            PINNED,
            {"bcast:8": AWARE, "bcast:64": AWARE, "allreduce:8": FLAT_WAVE, "allreduce:4096": DEEP}
            | {"allreduce:8196": FLAT_WAVE},
        ),
        (SELECTED, {"bcast:64": KNOMIAL, "bcast:512": AWARE, "allreduce:8": DEEP, "bcast:8": None}),
    ],
    ids=["files", "pins", "selector"],
)
def test_the_exported_choice_is_the_one_that_runs(each_library, folder, tmp_path, plan, expected):
    assert (
        len({parents(c) for c in (KNOMIAL, AWARE)}) == len({parents(DEEP), parents(FLAT_WAVE)}) == 2
    )
    exported_run(each_library, SHAPE, plan, folder)
    ran = trees_that_ran(each_library, variables_after(folder / "env.sh"), expected, tmp_path)
    assert ran == [candidate and parents(candidate) for candidate in expected.values()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "plan", [Plan(FILE_RULES), PINNED, SELECTED], ids=["files", "pins", "selector"]
)
def test_awkward_calls_are_right_under_an_export(each_library, folder, plan):
    exported_run(each_library, SHAPE, plan, folder)
    environment = variables_after(folder / "env.sh")
    result = run_awkward_calls(each_library, SHAPE, environment, commutative_only=bool(plan.pins))
    assert "selector is off" not in result.stderr


def cvars_in(variables):
    return {name: value for name, value in variables.items() if name.startswith("MPIR_")}


def env(folder, *words, **inherited):
    result = tuner("env", folder, *words)
    assert result.returncode == 0, result.stderr
    (script := folder.parent / "job.sh").write_text(result.stdout)
    return variables_after(script, **inherited), " ".join(result.stderr.split())


def test_without_coordinates_a_job_gets_the_files_rules(library, folder, tmp_path):
    exported_run(library, SHAPE, PINNED, folder)
    variables, warnings = env(folder)
    assert "topology trees are left out" in warnings
    assert list(cvars_in(variables)) == [TUNING_FILE]
    ran = trees_that_ran(library, variables, ["bcast:64", "allreduce:4096"], tmp_path)
    assert ran == [parents(KNOMIAL), None]


def test_each_job_gets_its_own_coordinates_and_keeps_its_preload(library, folder):
    exported_run(library, SHAPE, SELECTED, folder)
    first, quiet = env(folder, "--hosts", "n[0-4]", LD_PRELOAD="libm.so.6")
    second, warning = env(folder, "--hosts", "n4,n3", "--ppn", "2")
    assert (quiet, first["LD_PRELOAD"].split(":")[2:]) == ("", ["libm.so.6"])
    assert "no rule or pin was tuned for this job's 4 ranks on 2 nodes" in warning
    files = [variables["MPIR_CVAR_COORDINATES_FILE"] for variables in (first, second)]
    lines = [(folder / name).read_text().splitlines()[1:] for name in files]
    texts = [[line for line in text if not line.endswith(NOWHERE)] for text in lines]
    assert texts[0] == ["0: 0 0 -1", "1: 1 2 -1", "2: 0 0 -1", "3: 0 1 -1", "4: 1 2 -1"]
    assert texts[1] == ["0: 1 2 -1", "1: 1 2 -1", "2: 0 1 -1", "3: 0 1 -1"]


def test_only_a_changed_library_is_to_be_tuned_again(library_43, folder, tmp_path):
    exported_run(library_43, SHAPE, Plan(FILE_RULES), folder)
    assert env(folder)[1] == ""  # although the tuner itself loads 5.0
    (earlier := tmp_path / "earlier").mkdir()
    exported_run(replace(library_43, build="0" * 16), SHAPE, Plan(FILE_RULES), earlier)
    assert "has changed since; tune it again" in env(earlier)[1]


def test_a_layout_within_a_rules_range_needs_no_warning(library, folder):
    exported_run(library, SHAPE, Plan((replace(FILE_RULES[0], min_nodes=3),)), folder)
    assert env(folder, "--hosts", "n[0-2]")[1] == ""
    assert "no rule or pin was tuned" in env(folder, "--hosts", "n[0-1]")[1]


def test_export_and_env_need_only_the_store(library, folder):
    exported_run(library, SHAPE, Plan(FILE_RULES), folder)
    text = (folder / "tuning.json").read_text()
    (folder / "tuning.json").unlink()
    assert tuner("export", folder, env={"MPI4PY_LIBMPI": "/no/mpi"}).stdout == text
    env(folder)
    assert (folder / "tuning.json").read_text() == text


def test_an_export_is_replaced_whole_or_not_at_all(library, folder, monkeypatch):
    run = exported_run(library, SHAPE, Plan(FILE_RULES[:1]), folder)
    before = {path.name: path.read_bytes() for path in folder.glob("*.*")}
    room = iter([None, None])

    def fill_up(descriptor):
        if next(room, "full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TunerError, match="No space left"):
        patch.setattr("topology.files.os.fsync", fill_up)
        export(run.library, PINNED, folder)
    assert {path.name: path.read_bytes() for path in folder.glob("*.*")} == before
    export(run.library, PINNED, folder)
    export(run.library, run.result.plan, folder)
    assert {path.name: path.read_bytes() for path in folder.glob("*.*")} == before


def test_a_moved_folder_names_its_own_files(library, folder, tmp_path):
    exported_run(library, SHAPE, Plan(FILE_RULES), folder)
    moved = folder.rename(tmp_path / "moved")
    env(moved)
    named = Path(variables_after(moved / "env.sh")[TUNING_FILE])
    assert (named.parents[2], named.read_text()) == (moved, (moved / "tuning.json").read_text())


def test_without_coordinates_every_layer_falls_back(library, folder):
    shape = Shape(2, 2)
    flat = Candidate.of("bcast", "binomial", composition="gamma")
    exported_run(library, shape, Plan((rule(flat, shape, 8, 64),)) + pin_plan(AWARE), folder)
    names = sorted(path.rpartition("/")[2] for path in cvars_in(env(folder)[0]).values())
    assert names == ["unpinned-ch4.json", "unpinned-tuning.json"]


def test_a_rule_that_slows_another_layout_loses_that_stretch(library):
    tuned, other = Shape(4, 2), Shape(4, 4)
    ring = Candidate.of("allreduce", "ring", composition="alpha", shm="release_gather")
    plan = Plan((rule(ring, tuned, 8, 4096),))

    points = [Point(tuned, Candidate("allreduce"), size) for size in (8, 256, 4096)]
    points.append(Point(other, Candidate("allreduce"), 4096))

    def under(tried):
        def time_us(point):
            has_rule = tried.choice("allreduce", tuned, point.size_bytes)[1] == ring
            return {tuned: 50, other: 200}[point.shape] if has_rule else 100

        return nullcontext(ModelEvaluator(time_us))

    bench = Bench(ModelEvaluator(lambda point: 100), Store(), Clock())
    reaches = mpich_on(library, tuned).reaches
    pruned, _, _ = verify(plan, points, bench, under, reaches, "verify", math.inf)
    assert pruned.rules == (rule(ring, tuned, 8, 256),)


def test_a_full_disk_behind_standard_output_is_named(library, folder):
    exported_run(library, SHAPE, Plan(FILE_RULES), folder)
    with Path("/dev/full").open("w") as full:
        words = [sys.executable, "-m", "tuner", "export", folder]
        result = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (2, "error: the output: No space left on device\n")
