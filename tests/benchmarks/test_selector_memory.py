"""What the selector's own algorithms allocate, keep and touch, on real MPICH."""

import shutil
import zlib

import pytest

from algorithms.collectives import collective
from algorithms.hierarchical.entries import Scheme
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.selector import build_selector
from tests.benchmarks.test_selector_levels import NAMES, first_schemes, make_calls, scattered
from tests.programs import HERE
from topology.placement import Shape

ALLOCATIONS, KEPT_BYTES, TOUCHES = range(3)
IN_PLACE, WITH_GAPS = 1, 2
WRAPPED = ("malloc", "calloc", "realloc", "aligned_alloc", "free", "memcpy", "find_next_symbol")


@pytest.fixture(scope="module")
def selector(library):
    source = HERE / "ledger.c"
    wrapping = [f"-Wl,--wrap={name}" for name in WRAPPED]
    edition = f"-DEDITION={zlib.crc32(source.read_bytes())}"  # the cache looks only at the flags
    return build_selector(library, [str(source), *wrapping, "-U_FORTIFY_SOURCE", edition])


def ledger_of(library, preloaded, shape, calls, folder):
    """Return, by call and rank, what the ledger has gained."""
    preload = {"LD_PRELOAD": " ".join(map(str, preloaded))}
    return make_calls(library, scattered(shape, 2), calls, folder, preload)[0]


def each_kind_of_call():
    return [
        (scheme.candidate(name, chunk), 300, root, flags, 0)
        for name in NAMES
        for scheme in first_schemes(name)
        for chunk, root, flags in ((0, 0, 0), (500, 2, IN_PLACE | WITH_GAPS))
    ]


def test_a_repeated_call_allocates_nothing(library, selector, tmp_path):
    calls = each_kind_of_call()
    ledger = ledger_of(library, [selector], Shape(3), calls * 2, tmp_path)
    assert ledger[0, :, ALLOCATIONS].all() and not ledger[len(calls) :, :, ALLOCATIONS].any()


def test_scratch_memory_does_not_grow_with_the_message(library, selector, tmp_path):
    def calls(buffer_bytes):
        return [
            (s.candidate(name, 2048), buffer_bytes // collective(name).buffer_bytes(4, 3), 1, 1, 0)
            for name in NAMES
            for s in first_schemes(name)
        ]

    short, long = calls(13 << 17), calls(13 << 18)  # each has more chunks than can fly at once
    kept = ledger_of(library, [selector], Shape(3), short + long, tmp_path)[:, :, KEPT_BYTES]
    assert kept[: len(short)].sum(axis=0).min() > 0 and not kept[len(short) :].any()


def test_a_communicator_keeps_no_more_in_a_larger_job(library, selector, tmp_path):
    """Each call is on a new copy of the world. By the seventh, each survey replaces another."""
    calls = [(Scheme("placed_chain").candidate("bcast"), 1, 0, 0, -1)] * 12
    small, large = (
        ledger_of(library, [selector], Shape(nodes), calls, tmp_path)[6:, 0, KEPT_BYTES].mean()
        for nodes in (2, 6)
    )
    assert small > 0 and large == pytest.approx(small, abs=12)  # an int for each rank would add 16


def test_only_mpi_touches_buffers_that_may_be_on_a_gpu(library, selector, tmp_path):
    (empty := tmp_path / "empty.c").write_text("int nothing;")
    runtime = shutil.copy(shared_library([empty]), tmp_path / "libcuda.so.1")
    on_host, with_gpu = (
        ledger_of(library, preloaded, Shape(3), each_kind_of_call(), tmp_path)[:, :, TOUCHES]
        for preloaded in ([selector], [selector, runtime])
    )
    assert on_host.any() and not with_gpu.any()
