"""Placements and candidates for the tests of schedules and costs."""

import random
from itertools import product

from algorithms.candidate import DEFAULT, Candidate
from algorithms.mpich.catalog import algorithms_for
from algorithms.mpich.terms import SUPPORTED_VERSIONS
from topology.model import Link, Network, Node
from topology.placement import Placement

LINKS = (Link(1.0, 5000.0), Link(500.0, 125.0), Link(2000.0, 125.0), Link(8000.0, 125.0))
SLOW_NETWORK = Network(LINKS, send_overhead_us=20.0, acknowledged_above_bytes=128)


def scattered(nodes, ppn=1, per_switch=4, per_group=8):
    slots = random.Random(nodes).sample(range(nodes), nodes)
    found = (Node(f"n{i}", slot // per_group, slot // per_switch) for i, slot in enumerate(slots))
    return Placement(tuple(found), ppn)


def every_candidate(collective):
    candidates = [Candidate(collective, DEFAULT)]
    for algorithm in algorithms_for(collective, SUPPORTED_VERSIONS[-1]):
        names = [parameter.name for parameter in algorithm.parameters]
        for values in product(*(parameter.values for parameter in algorithm.parameters)):
            params = dict(zip(names, values, strict=True))
            candidates.append(Candidate.of(collective, algorithm.name, **params))
    return candidates
