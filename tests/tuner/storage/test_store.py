import errno
import os
from dataclasses import dataclass

import pytest

from algorithms.candidate import Candidate
from benchmarks.evaluators.interface import Failure, Point, Sample
from tests.support import ROOT
from topology.errors import TunerError
from topology.placement import Shape
from tuner.storage.records import EXPLORE, MEASUREMENT, Measurement, Stage
from tuner.storage.schema import codec_of, declare
from tuner.storage.store import FILE_NAME, Store

POINT = Point(Shape(4, 2), Candidate.of("bcast", "tree", k=2, tree_type="kary"), 64, root=1)
FIRST = Measurement(EXPLORE, 0.5, Sample(POINT, 12.25, "a"))
SECOND = Measurement(EXPLORE, 1.5, Failure(POINT, "hang", 'said "é"\nand stopped'))


def write(folder, *measurements):
    with Store.write(folder) as store:
        for measurement in measurements:
            store.add(MEASUREMENT, measurement)


def test_a_line_torn_at_any_byte_loses_only_itself(tmp_path):
    write(tmp_path, FIRST)
    whole_bytes = (tmp_path / FILE_NAME).stat().st_size
    write(tmp_path, SECOND)
    content = (tmp_path / FILE_NAME).read_bytes()
    for length in range(whole_bytes, len(content)):
        (tmp_path / FILE_NAME).write_bytes(content[:length])
        assert Store.read(tmp_path).all(MEASUREMENT) == [FIRST]
        write(tmp_path, SECOND)
        assert Store.read(tmp_path).all(MEASUREMENT) == [FIRST, SECOND]


def test_a_second_writer_is_refused_but_a_reader_is_not(tmp_path):
    with Store.write(tmp_path) as store:
        store.add(MEASUREMENT, FIRST)
        with pytest.raises(TunerError, match="another tuner is writing"):
            write(tmp_path, SECOND)
        assert Store.read(tmp_path).all(MEASUREMENT) == [FIRST]


def test_a_full_disk_loses_nothing_written_before(tmp_path, monkeypatch):
    write(tmp_path, FIRST)
    real_write = os.write

    def fill_up(descriptor, data):
        real_write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TunerError, match=r"No space.*to resume"):
        patch.setattr("tuner.storage.store.os.write", fill_up)
        write(tmp_path, SECOND)
    write(tmp_path, SECOND)
    assert Store.read(tmp_path).all(MEASUREMENT) == [FIRST, SECOND]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format":"mpi-tuner store","version":99}\n', "upgrade mpi-tuner"),
        ('{"name":"something else"}\n', "not an mpi-tuner store"),
        ("notes with no line end", "not an mpi-tuner store"),
        ('{"format":"mpi-tuner store","version":1}\n{"meas\n{}\n', "line 2: damaged"),
    ],
)
def test_a_foreign_or_damaged_store_is_named_and_left_alone(tmp_path, content, message):
    (tmp_path / FILE_NAME).write_text(content)
    with pytest.raises(TunerError, match=message):
        write(tmp_path, FIRST)
    assert (tmp_path / FILE_NAME).read_text() == content


def test_a_store_of_version_1_is_added_to_without_being_rewritten(tmp_path):
    released = (ROOT / "tests/stored/version-1/mpich-run" / FILE_NAME).read_bytes()
    (tmp_path / FILE_NAME).write_bytes(released)
    before = Store.read(tmp_path).all(MEASUREMENT)
    assert Stage("confirm 1 bcast", 0, 0) in {m.stage for m in before}
    exported = [m for m in before if m.stage == Stage("verify 1.1", 1, under_export=True)]
    assert {m.outcome.point.candidate for m in exported} == {Candidate("bcast")}
    write(tmp_path, FIRST)
    write(tmp_path, SECOND)
    assert (tmp_path / FILE_NAME).read_bytes().startswith(released)
    assert Store.read(tmp_path).all(MEASUREMENT) == [*before, FIRST, SECOND]


def test_a_renamed_field_keeps_its_stored_key():
    @dataclass
    class Renamed:
        new_name: int

    with pytest.raises(TypeError, match="new_name"):
        declare(Renamed, "old_name")
    declare(Renamed, "old_name=new_name")
    assert codec_of(Renamed).encode(Renamed(3)) == {"old_name": 3}
    assert codec_of(Renamed).decode({"old_name": 3}) == Renamed(3)
