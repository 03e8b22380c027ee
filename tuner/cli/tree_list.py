"""`tuner trees list`."""

from pathlib import Path

import click

from topology.errors import TunerError
from topology.units import counted
from tuner.cli.output import note, print_json, warn, wrap
from tuner.storage import store
from tuner.storage.tree_cache import CachedTree, TreeCache
from tuner.trees.facts import describe_rule, rule_facts, tree_facts
from tuner.trees.layout import PlacedTree
from tuner.trees.terminal import edge_counts


def open_cache(run_folder: Path) -> TreeCache:
    cache = TreeCache(run_folder)
    if not cache.folder.is_dir() and not (run_folder / store.FILE_NAME).exists():
        raise TunerError(f"{run_folder} is not a run's folder; give the --out folder of a search")
    return cache


def heading(cached: CachedTree) -> str:
    leaders = ", node leaders" if cached.leaders_only else ""
    return f"{cached.key} on {cached.placement.shape}{leaders}"


def list_trees(run_folder: Path, as_json: bool) -> None:
    """Those that rules use come first, and the rest take a line each."""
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
        click.echo(wrap(first, " " * 10))
        for line in details:
            click.echo(wrap("    " + line, " " * 6))
    if entries:
        note("To draw one: tuner trees show ID --run DIR")
    else:
        note(f"{run_folder} has no cached trees: its search tried no tree algorithm.")
