"""Random placements and keys, and the trees that real MPICH dumps for them."""

from pathlib import Path

from algorithms.mpich.cvars import PREFIX
from algorithms.mpich.terms import WAVE_DEFAULTS
from algorithms.trees import TreeKey
from tests.programs import build_program, launch
from topology.coordinates import format_coordinates
from topology.model import Node
from topology.placement import Placement


def ragged_placement(random, nodes, ppn=1):
    """Uneven groups and switches, whose numbers have gaps and repeat across groups."""
    groups = random.sample(range(90), random.randint(1, 5))
    switches = [(g, s) for g in groups for s in random.sample(range(6), random.randint(1, 4))]
    places = random.choices(switches, [random.randint(1, 4) for _ in switches], k=nodes)
    if random.random() < 0.25:
        places.sort()
    return Placement(tuple(Node(f"n{i}", *place) for i, place in enumerate(places)), ppn)


def random_keys(random, tree_type, ranks, count):
    """No root follows itself: MPICH's cache would miss a change of reorder or of a wave's k."""
    root = 0
    for _ in range(count):
        root = (root + random.randrange(1, ranks)) % ranks
        # Small latencies tie often, and any of the levels may be the cheapest.
        most = random.choice([3, 10, 3000])
        latencies = [random.randint(1, most) for _ in WAVE_DEFAULTS]
        least_k = 2 if "knomial" in tree_type else 0 if "aware" in tree_type else 1
        k = random.randint(least_k, random.choice([4, 9]))
        yield TreeKey(tree_type, root, k, latencies, random.random() < 0.5)


def dump_trees(library, placement, keys, folder):
    """One launch for keys of one type; gives each one's folder. At ppn > 1, the leaders' trees."""
    program = build_program(library.program("mpicc"), Path(__file__).with_name("dump_trees.c"))
    tree_type = keys[0].tree_type
    # Bcast works its k-ary tree out in place, and dumps nothing.
    collective, algorithm = ("IREDUCE", "tsp_tree") if tree_type == "kary" else ("BCAST", "tree")
    (folder / "coords").write_text(format_coordinates(placement))
    cvars = {
        "COLL_TREE_DUMP": 1,
        "COORDINATES_FILE": folder / "coords",
        f"{collective}_INTRA_ALGORITHM": algorithm,
        f"{collective}_TREE_TYPE": tree_type,
    }
    if placement.ppn > 1:
        # Once the first call has set it up, release_gather leaves the leaders' dumps alone.
        cvars |= {
            "BCAST_COMPOSITION": 1,
            "BCAST_POSIX_INTRA_ALGORITHM": "release_gather",
            "POSIX_NUM_COLLS_THRESHOLD": 0,
        }
    cases = [
        (key.root * placement.ppn, key.k, int(key.reorder), *(key.latencies or (1, 1, 1, 1)))
        for key in [TreeKey(tree_type), *keys]
    ]
    environment = {PREFIX + name: value for name, value in cvars.items()}
    command = [program, collective, *(",".join(map(str, case)) for case in cases)]
    result = launch(library, placement.shape, environment, command, folder)
    assert result.returncode == 0, result.stderr
    return [folder / str(number) for number in range(1, len(cases))]
