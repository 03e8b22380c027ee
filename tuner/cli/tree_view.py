"""List and print trees for `tuner trees`, and compare them with MPICH's dumps."""

from dataclasses import dataclass
from pathlib import Path

import click

from algorithms.hierarchical.outline import legend
from algorithms.trees import Tree, TreeKey, build_tree, fallback_reason
from topology.errors import TunerError
from topology.example import EXAMPLE_NETWORK
from topology.model import Network
from topology.placement import Placement
from topology.units import counted
from tuner.cli.output import note, print_json, print_table, say, warn, wrap
from tuner.storage import store
from tuner.storage.tree_cache import CachedTree, TreeCache
from tuner.trees.dot import tree_dot
from tuner.trees.dumps import differing_ranks
from tuner.trees.layout import PlacedTree
from tuner.trees.svg import tree_svg
from tuner.trees.terminal import (
    describe_rule,
    edge_counts,
    outline,
    rule_facts,
    summary,
    tree_facts,
)

_DIFFERENCES_SHOWN = 10


def open_cache(run_folder: Path) -> TreeCache:
    cache = TreeCache(run_folder)
    if not cache.folder.is_dir() and not (run_folder / store.FILE_NAME).exists():
        raise TunerError(f"{run_folder} is not a run's folder; give the --out folder of a search")
    return cache


def heading(cached: CachedTree) -> str:
    leaders = ", node leaders" if cached.leaders_only else ""
    return f"{cached.key} on {cached.placement.shape}{leaders}"


def list_trees(run_folder: Path, as_json: bool) -> None:
    """List a run's trees: first those that rules use, in detail, and then the rest."""
    cache = open_cache(run_folder)
    rules_by_tree = cache.rules_by_tree()
    entries, tree_ids = [], cache.ids()
    for cached in filter(None, map(cache.find, tree_ids)):
        placed, rules = PlacedTree(cached.tree, cached.placement), rules_by_tree.get(cached.id, [])
        facts = {"id": cached.id, **tree_facts(cached.key, placed)}
        facts["rules"] = list(map(rule_facts, rules))
        details = [
            f"depth {facts['depth']}, widest fan-out {facts['widest_fan_out']}",
            edge_counts(placed),
            *(f"used by {describe_rule(rule)}" for rule in rules),
        ]
        first = f"{cached.id}  {heading(cached)}"
        order = (not rules, cached.placement.shape, heading(cached))
        entries.append((order, facts, [first, *details] if rules else [first]))
    entries.sort(key=lambda entry: entry[0])
    if damaged := len(tree_ids) - len(entries):
        warn(f"left out {counted(damaged, 'damaged tree')}; a search builds such trees again")
    if as_json:
        print_json({"trees": [facts for _, facts, _ in entries]})
        return
    in_use = sum(bool(facts["rules"]) for _, facts, _ in entries)
    for index, (_, _, (first, *details)) in enumerate(entries):
        if index == in_use:
            click.echo(f"{counted(len(entries) - in_use, 'tree')} that no rule uses:")
        say(first, " " * 10)
        for line in details:
            say("    " + line, " " * 6)
    if entries:
        note("To draw one: tuner trees show ID --run DIR")
    else:
        note(f"{run_folder} has no cached trees: its search tried no tree algorithm.")


@dataclass(frozen=True)
class Subject:
    key: TreeKey | None  # None for a tree known only from its dumps
    tree: Tree
    placement: Placement
    network: Network | None

    @property
    def leaders_only(self) -> bool:
        return self.tree.ranks < self.placement.ranks

    @property
    def title(self) -> str:
        return str(self.key or "MPICH's dumps") + (", node leaders" if self.leaders_only else "")


def cached_subject(run_folder: Path, tree_id: str) -> Subject:
    cache = open_cache(run_folder)
    matches = [known for known in cache.ids() if known.startswith(tree_id.lower())]
    if len(matches) != 1:
        raise TunerError(
            f"{counted(len(matches), 'tree')} in {run_folder} start with '{tree_id}'; "
            "take an ID from 'tuner trees list', and name its folder with --run"
        )
    if not (cached := cache.find(matches[0])):
        raise TunerError(f"tree {matches[0]} is damaged; build it with --type instead")
    return Subject(cached.key, cached.tree, cached.placement, cache.network())


def placed_subject(
    source: TreeKey | Tree, placement: Placement, network: Network | None, leaders_only: bool
) -> Subject:
    """Place a tree on nodes. It is either built from its key or one that MPICH dumped."""
    if isinstance(source, TreeKey):
        return Subject(source, build_tree(source, placement, leaders_only), placement, network)
    _check_ranks(source, len(placement.nodes) if leaders_only else placement.ranks)
    if not source.is_sound:
        raise TunerError(
            "the dumps do not form one tree, so different calls wrote them; "
            "dump one collective into an empty folder, or add --type to see which ranks differ"
        )
    return Subject(None, source, placement, network)


def show(subject: Subject, dumped: Tree | None, form: str, fold: bool | None) -> bool:
    """Print the tree, and return whether MPICH's dumps, if any, agree with it."""
    key, tree, placement = subject.key, subject.tree, subject.placement
    differing = None
    if dumped and key:
        _check_ranks(dumped, tree.ranks)
        differing = differing_ranks(tree, dumped)
    if key and (reason := fallback_reason(key, placement, subject.leaders_only)):
        warn(f"{reason}, so MPICH builds {'a k-ary tree' if key.latencies else 'a chain'} instead")
    if not subject.network:
        note("No latencies are known here, so times are predicted for an example network.")
    placed = PlacedTree(tree, placement, subject.network or EXAMPLE_NETWORK)
    remark = legend(key.tree_type) if key else ""

    if form == "json":
        facts = tree_facts(key, placed) | {"parent": tree.parent, "children": tree.children}
        facts["predicted_arrival_us"] = placed.arrival_us
        print_json(facts if differing is None else facts | {"differing_ranks": differing})
    elif form == "dot":
        click.echo(tree_dot(placed.drawing(fold), subject.title))
    elif form == "svg":
        click.echo(tree_svg(placed, subject.title, remark, fold))
    else:
        _print_text(placed, subject.title, fold, remark)
    if dumped and differing is not None:
        for line in _comparison(tree, dumped, differing):
            click.echo(wrap(line, "    "), err=form != "text")
    return not differing


def _check_ranks(dumped: Tree, ranks: int) -> None:
    if dumped.ranks != ranks:
        raise TunerError(
            f"the dumps are of {counted(dumped.ranks, 'rank')} but this tree has {ranks:,}; "
            "check --nodes, --ppn and --leaders"
        )


def _print_text(placed: PlacedTree, title: str, fold: bool | None, remark: str) -> None:
    drawing = placed.drawing(fold)
    for line in filter(None, [title, remark, *summary(placed)]):
        say(line)
    if drawing.folded:
        click.echo("folded: each switch is under the one that reaches it first (see --no-fold)")
    click.echo()
    print_table(*outline(drawing))


def _comparison(tree: Tree, dumped: Tree, differing: list[int]) -> list[str]:
    if not differing:
        return ["", "MPICH's dumps are equal to this tree at every rank."]
    lines = ["", f"MPICH's dumps differ at {len(differing):,} of {counted(tree.ranks, 'rank')}:"]
    for rank in differing[:_DIFFERENCES_SHOWN]:
        here, there = (
            f"parent {one.parent[rank]}, children {list(one.children[rank])}"
            for one in (tree, dumped)
        )
        lines.append(f"  rank {rank}: {here}; MPICH has {there}")
    if len(differing) > _DIFFERENCES_SHOWN:
        lines.append("  --json lists the rest")
    return lines
