"""A file's content tells its kind, whatever its name."""

import pytest

from tests.support import tuner
from tests.tuning_json.trees import builtin
from topology.errors import TunerError
from tuning_json.openmpi.rules import Component
from tuning_json.users_file import UsersFile

RING_RULES = '1\n2 # not "algorithm=ring" {\n1\n1\n1\n0 4 0 0\n'


@pytest.mark.parametrize(
    ("text", "component"),
    [
        (RING_RULES, Component.TUNED),
        ("1\nbcast\t1\tglobal_communicator\t1\t1\t1\t0\than\n", Component.HAN),
        ('# site\n{"collective=bcast": {', None),
        ("{}", None),
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.rules"])
def test_the_name_does_not_count(tmp_path, name, text, component):
    (tmp_path / name).write_text(text)
    assert UsersFile.read(tmp_path / name).component is component


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"module": "tuned", "collectives": {}}', "Open MPI 6"),
        ('{"collectives": {"bcast": [{"comm_size_min": 2', "Open MPI 6"),
        ("\ufeffbroadcast,0,4096,ring,ll,-1,-1,-1,1,0\r\n", "NCCL tuner"),
        ('type;from;to\n"allreduce"; 0; 1M; tree; simple\n', "NCCL tuner"),
        ('{"version": 1}', "neither"),
        ("coll_tuned_priority = 40\n", "neither"),
        ("# to do\n", "empty"),
        (RING_RULES, "Open MPI's rules"),
    ],
)
def test_another_kind_is_refused_by_name(tmp_path, text, words):
    (path := tmp_path / "site.json").write_text(text)
    with pytest.raises(TunerError, match=words):
        UsersFile.read(path).mpich_text()


def assert_reads_a_pipe(words, text, path):
    path.write_text(text)
    saved = tuner(*words.replace("FILE", path.name).split(), cwd=path.parent)
    piped = tuner(*words.replace("FILE", "/dev/stdin").split(), piped=text)
    assert piped.returncode == saved.returncode < 2
    assert piped.stdout.split() == saved.stdout.replace(path.name, "/dev/stdin").split()


@pytest.mark.parametrize(
    ("words", "start"),
    [
        ("check FILE", "\ufeff"),
        ("diff FILE FILE", ""),
        ("explain FILE --coll bcast --ranks 4 --bytes 8", ""),
    ],
)
def test_mpichs_file_may_be_a_pipe(library, tmp_path, words, start):
    assert_reads_a_pipe(words, start + builtin(library).mpir, tmp_path / "saved")


@pytest.mark.parametrize(
    "words",
    ["check FILE", "diff builtin FILE", "explain FILE --coll allreduce --ranks 4 --bytes 1k"],
)
def test_open_mpis_file_may_be_a_pipe(tmp_path, words):
    assert_reads_a_pipe(words, RING_RULES, tmp_path / "saved")
