"""The selector's C readers, called directly."""

import ctypes
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algorithms.hierarchical.entries import hierarchical, modes_spelt
from benchmarks.preload import selector
from benchmarks.preload.compiler import shared_library
from tests.programs import HERE
from tests.safety.support import placement_of, rule, tree
from tests.support import ROOT
from topology.coordinates import format_coordinates
from topology.placement import Shape

SHAPE = Shape(5)
READ, DAMAGED, OF_OTHER_VERSION = 0, 2, 3
ROOM_FOR_A_TABLE_BYTES = 1 << 16


class Coordinates(ctypes.Structure):
    _fields_ = (("ranks", ctypes.c_int), ("checksum", ctypes.c_uint32), ("places", ctypes.c_void_p))


class Readers:
    def __init__(self, path):
        sources = [Path(selector.__file__).with_name(f"files.{suffix}") for suffix in "ch"]
        sources += (sources[0].parents[1] / "algorithms/steps").glob("*.[ch]")
        self._c = ctypes.CDLL(str(shared_library([*sources, HERE / "no_compositions.c"])))
        self._c.read_coordinates.restype = Coordinates
        self._path = path

    def table_status(self, data):
        self._path.write_bytes(data)
        table = ctypes.create_string_buffer(ROOM_FOR_A_TABLE_BYTES)
        return self._c.read_table(bytes(self._path), SHAPE.nodes, SHAPE.ppn, table)

    def coordinates(self, text):
        self._path.write_bytes(text.encode())
        found = self._c.read_coordinates(bytes(self._path))
        return found.ranks, found.checksum


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    return Readers(tmp_path_factory.mktemp("selector") / "a file's name")


@pytest.fixture(scope="module", params=["version 1", "version 2"])
def table(library, request):
    rules = [rule(tree(c, "tree", "topology_wave"), SHAPE) for c in ("bcast", "allreduce")]
    if request.param == "version 2":
        rules.append(rule(hierarchical("reduce", modes_spelt("mstt"), 4, 8192), SHAPE))
    return selector.format_table(rules, library).encode()


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_table_loads_and_a_later_version_is_named_as_such(readers, version):
    released = (ROOT / f"tests/stored/version-{version}/selector.txt").read_bytes()
    assert readers.table_status(released) == READ
    later = released.replace(b"selector %d" % version, b"selector 3")
    assert readers.table_status(later) == OF_OTHER_VERSION


def test_white_space_does_not_matter(readers, table):
    assert readers.table_status(table) == READ
    assert readers.table_status(table.replace(b"\n", b"\r\n\r\n").replace(b" ", b"\t")) == READ
    assert readers.table_status(table.rstrip()) == READ


def test_every_truncation_and_addition_is_noticed(readers, table):
    cuts = {readers.table_status(table[:length]) for length in range(len(table.rstrip()))}
    assert cuts == {DAMAGED}
    assert readers.table_status(table + table) == DAMAGED


@given(st.integers(0, 999), st.integers(0, 8), st.binary(max_size=200))
def test_no_edit_of_a_word_goes_unnoticed(readers, table, place, length, insertion):
    start = place * len(table) // 1000
    edited = table[:start] + insertion + table[start + length :]
    assert (readers.table_status(edited) == READ) == (edited.split() == table.split())


def test_coordinates_are_counted_and_summed_by_content(readers):
    text = format_coordinates(placement_of(SHAPE))
    ranks, checksum = readers.coordinates(text)
    assert ranks == SHAPE.ranks
    assert readers.coordinates(text.replace("\n", "\r\n")) == (ranks, checksum)
    assert readers.coordinates(text.replace("3: 0 1", "3: 0 0"))[1] != checksum


@pytest.mark.parametrize("rows", ["", "0: 1 2\n", "0 1 2 -1\n", "-1: 0 0 -1\n", "0: 0 0 -1\nx\n"])
def test_coordinates_that_mpich_cannot_read_count_as_missing(readers, rows):
    assert readers.coordinates("# title\n" + rows)[0] == 0
