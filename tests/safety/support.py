"""Environments for the awkward calls: grafted files, pins and coordinates."""

import random
from dataclasses import replace
from itertools import pairwise

from algorithms.candidate import Candidate, Delivery
from algorithms.collectives import COLLECTIVES, takes_one_choice
from algorithms.mpich.catalog import SHARED_MEMORY_ALGORITHMS, algorithm_of, algorithms_for
from algorithms.mpich.cvars import PREFIX, forcing_cvars
from algorithms.mpich.entries import COMPOSITIONS
from algorithms.mpich.faults import faults_of
from algorithms.mpich.leaf_kinds import Needs
from algorithms.mpich.terms import FILE_TREE_TYPES, WAVE, WAVE_DEFAULTS
from topology.coordinates import format_coordinates
from topology.model import Node
from topology.placement import Placement, Shape
from tuner.plan import Plan
from tuner.search.problem import Cell
from tuner.search.rules import pinned
from tuning_json.mpich.builtin import Layer, read_builtin
from tuning_json.mpich.graft import graft
from tuning_json.table import EVERY_SIZE, Rule

# Each band holds at least one of the sizes that the awkward calls use.
_BAND_STARTS = (0, 8, 16, 128, 2048, 8192, 32768, 131072, 2**31 - 1)
BANDS = [(low, high - 1) for low, high in pairwise(_BAND_STARTS)]
# Sends so costly that the wave grows deep, where MPICH's own latencies make it flat.
DEEP_WAVE = dict(zip(WAVE_DEFAULTS, (5000, 30, 20, 10), strict=True))
_SWITCH_OF_NODE = (0, 2, 0, 1, 2, 0, 1, 3)


def placement_of(shape):
    """Two uneven groups, with ranks scattered over their switches."""
    switches = enumerate(_SWITCH_OF_NODE[: shape.nodes])
    return Placement(tuple(Node(f"n{i}", s // 2, s) for i, s in switches), shape.ppn)


def coordinates(shape, folder):
    path = folder / "coordinates.txt"
    path.write_text(format_coordinates(placement_of(shape)))
    return {PREFIX + "COORDINATES_FILE": path}


def tree(collective, algorithm, tree_type, **params):
    """Return a tree candidate with every parameter: the plainest value of those not given."""
    entry = algorithm_of(Candidate(collective, algorithm))
    plain = {parameter.name: parameter.values[0] for parameter in entry.parameters}
    plain |= WAVE_DEFAULTS if tree_type == WAVE else {}
    return Candidate.of(collective, algorithm, **(plain | {"tree_type": tree_type} | params))


def pin(*candidates):
    return {PREFIX + n: value for c in candidates for n, value in forcing_cvars(c).items()}


def rule(candidate, shape, min_bytes=0, max_bytes=1 << 30):
    return Rule(candidate, shape.nodes, shape.nodes, shape.ppn, min_bytes, max_bytes)


def pin_plan(candidate, *variations, assumes_no_spawn=False):
    """Return a plan that pins this tree, with these rules as its variations."""
    plan = pinned({Cell(Shape(2), 8): candidate}, assumes_no_spawn)
    return plan + Plan(tuple(replace(r, delivery=Delivery.ENVIRONMENT) for r in variations))


def selector_plan(*rules):
    return Plan(tuple(replace(r, delivery=Delivery.PRELOAD) for r in rules))


def files(trees, folder):
    paths = {layer: folder / f"{layer}.json" for layer in Layer}
    for layer, path in paths.items():
        path.write_text(trees.text(layer))
    return {PREFIX + layer.cvar: path for layer, path in paths.items()}


def grafted(library, rules, folder):
    return files(graft(read_builtin(library.path), rules, library.version), folder)


def rotation_count(library):
    return max(len(algorithms_for(c, library.version)) for c in COLLECTIVES)


def catalogue_rules(library, shape, rotation):
    """Another algorithm in each band of sizes, with drawn parameters, for all smaller jobs too.

    Over all rotations, every algorithm meets every band.
    """
    draw = random.Random(f"{shape} {rotation}").choice
    rules = []
    for collective in COLLECTIVES:
        algorithms = algorithms_for(collective, library.version)
        for index, band in enumerate([(0, EVERY_SIZE)] if takes_one_choice(collective) else BANDS):
            algorithm = algorithms[(index + rotation) % len(algorithms)]
            params = {p.name: draw(p.values) for p in algorithm.parameters}
            if "tree_type" in params:
                params["tree_type"] = draw(FILE_TREE_TYPES)
            candidate = Candidate.of(collective, algorithm.name, **params)
            if faults_of(candidate, library.version, Delivery.FILE):
                continue
            layers = draw(layer_choices(collective, shape))
            rules.append(Rule(candidate.with_params(**layers), 1, shape.nodes, shape.ppn, *band))
    return rules


def layer_choices(collective, shape):
    choices = [{}]
    for composition in COMPOSITIONS if shape.ppn > 1 else ():
        fits = shape.nodes == 1 or Needs.ONE_NODE not in composition.needs
        if composition.collective == collective and composition.cvar_value and fits:
            insides = SHARED_MEMORY_ALGORITHMS if composition.within_node else ()
            choices.append({"composition": composition.name})
            choices += [{"composition": composition.name, "shm": shm} for shm in insides]
    return choices
