"""Draw the chosen trees on the topology."""

from collections import defaultdict
from dataclasses import dataclass

from markupsafe import Markup

from algorithms.hierarchical.outline import legend
from algorithms.mpich.catalog import runs_among_leaders
from algorithms.trees import TreeKey, tree_key
from topology.placement import Shape
from tuner.run import Run
from tuner.storage.records import Row
from tuner.storage.tree_cache import TreeCache
from tuner.trees.layout import PlacedTree
from tuner.trees.svg import tree_svg
from tuner.validation.statistics import geometric_mean

_MOST_TREES = 6
_MOST_SWITCHES = 1300  # in all drawings together, which then take about 700 kB


@dataclass(frozen=True)
class ChosenTree:
    key: TreeKey
    shape: Shape
    leaders_only: bool


@dataclass(frozen=True)
class TreeDrawing:
    tree: ChosenTree
    sizes: dict[str, list[int]]  # the sizes at which each collective chose it
    svg: Markup


def chosen_trees(run: Run) -> dict[ChosenTree, list[Row]]:
    """Return each chosen tree with the rows that use it. The one that gains most is first."""
    users: dict[ChosenTree, list[Row]] = defaultdict(list)
    for row in run.result.rows:
        if key := tree_key(row.choice):
            users[ChosenTree(key, row.shape, runs_among_leaders(row.choice))].append(row)
    return dict(sorted(users.items(), key=lambda item: -_total_gain(item[1])))


def draw_trees(run: Run, trees: dict[ChosenTree, list[Row]]) -> list[TreeDrawing]:
    """Draw each kind of tree once, on the layout where it gains most."""
    cache, room = TreeCache(run.folder), _MOST_SWITCHES
    drawings: list[TreeDrawing] = []
    for chosen, rows in trees.items():
        placement = run.setup.placement(chosen.shape)
        switches = len({node.switch for node in placement.nodes})
        is_drawn = any(drawing.tree.key == chosen.key for drawing in drawings)
        if is_drawn or switches > room or len(drawings) == _MOST_TREES:
            continue
        room -= switches
        sizes: dict[str, list[int]] = defaultdict(list)
        for row in rows:
            sizes[row.collective].append(row.size_bytes)
        tree = cache.get(chosen.key, placement, chosen.leaders_only)
        placed = PlacedTree(tree, placement, run.network)
        svg = tree_svg(placed, str(chosen.key), legend(chosen.key.tree_type))
        drawings.append(TreeDrawing(chosen, sizes, Markup(svg)))
    return drawings


def _total_gain(rows: list[Row]) -> float:
    return len(rows) * (geometric_mean(row.speedup.ratio for row in rows) - 1)
