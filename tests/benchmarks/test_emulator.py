"""A busy machine can only make things later, so times are checked from below."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import emulator
from benchmarks.emulator import MAX_RANKS, check_limit, emulate, slowdown_for
from benchmarks.launch.launchers import Mpiexec
from benchmarks.preload.compiler import shared_library
from benchmarks.preload.loader import preloading
from tests.support import loading_openmpi
from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK
from topology.model import Level, Link, Network, Node, Topology
from topology.placement import Placement, Shape
from tuner.cluster.site import open_site
from tuner.request import Machine

RANKS = Path(__file__).with_name("emulated_ranks.py")
NODES = (Node("a", 7, 900), Node("b", 7, 900), Node("c", 7, 901), Node("d", 300, 902))
QUICK = Network((Link(100, 500), *[Link(300, 125)] * 3), send_overhead_us=0)
# Each figure is far above what the machine itself would take.
SLOW = Network(
    (Link(3_000, 4), Link(6_000, 4), Link(12_000, 2), Link(24_000, 1)), send_overhead_us=5_000
)
SIZE = 60_000


@contextmanager
def launch(library, placement, network, *call):
    with emulate(placement, network) as emulation:
        mpiexec = Mpiexec(library.program("mpiexec"), binding="none").command(placement.shape, [])
        with subprocess.Popen(
            ["timeout", "120", *mpiexec, sys.executable, RANKS, json.dumps(call)],
            env=os.environ
            | emulation.environment
            | library.pretended_nodes(placement.shape)
            | {"MPI4PY_LIBMPI": str(library.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as job:
            yield job, emulation


def result_of(*arguments):
    with launch(*arguments) as (job, _):
        output = job.stdout.read()
    assert job.returncode == 0, output
    return json.loads(output)


def unshared_us(level, size):
    return SLOW.links[level].latency_us + size / SLOW.links[level].bandwidth_bytes_per_us


def assert_no_faster(library, placement, cases):
    calls = [(messages, size) for messages, size, _ in cases.values()]
    times_us = result_of(library, placement, SLOW, "flights_us", *calls)
    early = {n: t for (n, case), t in zip(cases.items(), times_us, strict=True) if t < case[2]}
    assert not early


def test_links_between_nodes_delay_and_are_shared(each_library):
    cases = {
        f"{level.name}, {size} bytes": ([(0, level.value)], size, unshared_us(level, size))
        for level in (Level.SWITCH, Level.GROUP, Level.GLOBAL)
        for size in (8, SIZE)
    }
    cases |= {
        "into one node": ([(0, 1), (2, 1)], SIZE, unshared_us(Level.SWITCH, 2 * SIZE)),
        "out of one switch": ([(0, 2), (1, 2)], SIZE, unshared_us(Level.GROUP, 2 * SIZE)),
        "out of one group": ([(0, 3), (2, 3)], SIZE, unshared_us(Level.GLOBAL, 2 * SIZE)),
        "send overhead": ([(0, 1)] * 9, 8, unshared_us(Level.SWITCH, 8) + 8 * 5_000),
    }
    assert_no_faster(each_library, Placement(NODES), cases)


def test_ranks_of_a_node_share_its_memory_and_its_uplink(each_library):
    cases = {
        "latency": ([(0, 1)], 8, SLOW.links[Level.NODE].latency_us),
        "bandwidth": ([(0, 1)], 5 * SIZE, 5 * SIZE / 4),
        "memory": ([(0, 1), (1, 0)], 5 * SIZE, 2 * 5 * SIZE / 4),
        "uplink": ([(0, 2), (1, 3)], SIZE, unshared_us(Level.SWITCH, 2 * SIZE)),
    }
    assert_no_faster(each_library, Placement(NODES[:2], ppn=2), cases)


@pytest.mark.parametrize("ppn", [1, 2])
def test_mpich_sees_the_nodes_and_sums_rightly(library, ppn):
    placement = Placement(NODES[: 4 // ppn], ppn)
    nodes = [[other for other in range(4) if other // ppn == rank // ppn] for rank in range(4)]
    assert result_of(library, placement, QUICK, "nodes_and_sums") == [[n, [6]] for n in nodes]


@pytest.mark.parametrize(("size", "count"), [(20_000_000, 1), (100, 2_000)])
def test_data_crosses_intact(library, size, count):
    assert result_of(library, Placement(NODES[:2]), QUICK, "crosses_intact", size, count) == [1, 1]


def test_bytes_are_counted_by_pair_while_the_job_runs(library):
    placement = Placement(NODES[:3])
    with launch(library, placement, QUICK, "send_then_wait_for_input", SIZE) as (job, emulation):
        counts = []
        for _ in range(2):
            assert job.stdout.readline() == "waiting\n"
            counts.append(emulation.bytes_sent())
            print(file=job.stdin, flush=True)
        assert job.wait() == 0
        counts.append(emulation.bytes_sent())
    assert counts[0][2, 0] < 500
    for later in counts[1:]:
        assert SIZE < later.pop((2, 0)) < SIZE + 1_000
        assert max(later.values()) < 1_000


def test_connections_from_one_port_are_told_apart(library, monkeypatch):
    for name, value in preloading(shared_library([RANKS.with_name("same_port.c")])).items():
        monkeypatch.setenv(name, value)
    eight = Placement(tuple(Node(f"n{index}", 0, 0) for index in range(8)))
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.bind(("127.0.0.1", 0))
        call = ("connect_from_one_port", holder.getsockname()[1], SIZE)
        assert result_of(library, eight, QUICK, *call) == 2


@pytest.mark.slow
def test_listeners_of_ipv4_and_ipv6_on_one_port_are_told_apart(monkeypatch):
    crossing = preloading(shared_library([RANKS.with_name("crossed_ports.c")]))
    for name, value in (loading_openmpi() | crossing).items():
        monkeypatch.setenv(name, value)
    site = open_site(Machine("emulated"), [Shape(2)], Topology(NODES[2:], SLOW))
    with closing(site.evaluator()) as evaluator:
        [one_way_us] = evaluator.traffic(Shape(2)).ping_us([(0, 1)], 8)
    assert one_way_us >= SLOW.links[Level.GLOBAL].latency_us


def test_a_killed_rank_ends_the_job_and_the_table_has_no_name(library):
    with launch(library, Placement(NODES[:3]), QUICK, "kill_last_rank") as (job, emulation):
        assert job.wait() not in (0, 124)  # 124 is the timeout's
        table = Path(emulation.environment["MPI_TUNER_EMULATOR_TABLE"])
        assert table.stat().st_nlink == 0
    assert not table.exists()


def test_it_works_beside_a_profiler_from_a_folder_with_spaces(library, tmp_path, monkeypatch):
    source, log = tmp_path / "profiler.c", tmp_path / "finalized"
    source.write_text(
        "#include <mpi.h>\n#include <stdio.h>\n"
        f'int MPI_Finalize(void) {{ fclose(fopen("{log}", "w")); return PMPI_Finalize(); }}\n'
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    for name, value in preloading(shared_library([source], library.program("mpicc"))).items():
        monkeypatch.setenv(name, value)
    cases = {"latency": ([(0, 1)], 8, unshared_us(Level.GLOBAL, 8))}
    assert_no_faster(library, Placement(NODES[2:]), cases)
    assert log.exists()


def test_a_program_that_is_not_mpi_is_left_alone():
    program = (
        "import socket; server = socket.create_server(('127.0.0.1', 0));"
        "client = socket.create_connection(server.getsockname()); peer = server.accept()[0];"
        "client.send(b'a'); client.send(b'b'); print(peer.recv(1), peer.recv(1))"
    )
    with emulate(Placement(NODES), SLOW) as emulation:
        environment = os.environ | emulation.environment | {"PMI_RANK": "0"}
        output = subprocess.check_output(
            [sys.executable, "-c", program], env=environment, timeout=60
        )
        assert (output, emulation.bytes_sent()) == (b"b'a' b'b'\n", {})


def test_the_c_is_free_of_warnings():
    sources = sorted(Path(emulator.__file__).parent.glob("*.c"))
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-DMAX_RANKS={MAX_RANKS}"]
    assert subprocess.run(["cc", *flags, *sources], timeout=60).returncode == 0


def test_only_a_fast_network_is_slowed():
    assert slowdown_for(EXAMPLE_NETWORK) == 800
    assert slowdown_for(SLOW) == 1
    assert slowdown_for(replace(SLOW, links=(Link(500, 1_250),) * 4)) == 10


def test_too_many_ranks_are_refused():
    check_limit(Shape(MAX_RANKS))
    with pytest.raises(TunerError, match="--backend model"):
        check_limit(Shape(MAX_RANKS // 2 + 1, 2))
