"""Put the report's page together."""

import shlex
from importlib.metadata import version
from pathlib import PurePath
from statistics import fmean, median

from jinja2 import Environment, PackageLoader, StrictUndefined

from topology import hostlist
from topology.layout import has_names, layout_of
from topology.model import Level
from topology.units import counted, format_size, format_time
from tuner.library import ENV_SCRIPT
from tuner.report import evidence, plots
from tuner.report.calls import call_table
from tuner.report.cliffs import CliffMap
from tuner.report.coverage import LEGEND, coverage, winner_maps
from tuner.report.drawings import chosen_trees, draw_trees
from tuner.report.summary import (
    continuing_line,
    deploy_line,
    dropped_rules,
    failures_of,
    label,
    remarks,
    routed_label,
    sentence,
    verdicts,
)
from tuner.report.trials import trials_of
from tuner.run import Run
from tuner.storage.records import AUDIT, EXPLORE, Setup
from tuner.trees.layout import EDGE_NAMES
from tuner.validation.statistics import geometric_mean

_CLOSE_FACTOR = 1.25
_SHOWN_CALLS = 16


def render(run: Run) -> str:
    with plots.own_style():
        return _templates().get_template("report.html.j2").render(_content(run))


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "size": format_size,
        "time": format_time,
        "ratio": "{:.2f}x".format,
        "label": label,
        "counted": counted,
        "hosts": hostlist.abridge,
        "sentence": sentence,
    }
    return templates


def _content(run: Run) -> dict[str, object]:
    samples = evidence.samples_of(run)
    medians_us = evidence.medians_by_stage(samples)
    rows, script = run.result.rows, run.export.texts[ENV_SCRIPT]
    outcomes = verdicts(rows)
    final_gains = {
        name: geometric_mean(verdict.gain for verdict in outcomes if verdict.collective == name)
        for name in dict.fromkeys(row.collective for row in rows)
    }
    pairs = evidence.model_pairs(run, medians_us.get(EXPLORE, {}))
    audit = run.store.last(AUDIT)
    trees, failures = chosen_trees(run), failures_of(run)
    dropped, calls, trials = dropped_rules(run), call_table(run), trials_of(run)
    return {
        "run": run,
        "source": run.setup.source,
        "release": version("mpi-tuner"),
        "plots": plots,
        "colours": plots.colours_of(list(final_gains)),
        "prediction": calls and calls.prediction,
        "call_rows": calls and calls.rows(_SHOWN_CALLS, routed_label),
        "trials": trials,
        "trial": next((each for each in trials if each.is_current), None),
        "continuing": continuing_line(run),
        "verdicts": outcomes,
        "gain": geometric_mean(verdict.gain for verdict in outcomes),
        "remarks": [text for text in remarks(run) if text not in dropped],
        "dropped": dropped,
        "deploy": deploy_line(run),
        "script": script,
        "undo": undo_lines(script),
        "runners_up": evidence.runners_up(run, medians_us, failures),
        "cliff_map": audit and CliffMap(audit),
        "coverage": coverage(run),
        "coverage_legend": LEGEND.format(source=run.setup.source),
        "winner_maps": winner_maps(rows),
        "layout": layout_of(run.setup.nodes),
        "has_names": has_names(run.setup.nodes),
        "levels": _levels_in_use(run.setup),
        "tree_count": len(trees),
        "drawings": draw_trees(run, trees),
        "pairs": pairs,
        "model_error": pairs and median(pair.error_factor for pair in pairs),
        "close_factor": _CLOSE_FACTOR,
        "close_share": pairs and fmean(pair.error_factor <= _CLOSE_FACTOR for pair in pairs),
        "curves": evidence.progress(run, samples),
        "effects": evidence.effects(medians_us.get(EXPLORE, {})),
        "final_gains": final_gains,
        "fresh_spans_s": evidence.fresh_launch_spans_s(samples),
        "sample_count": len(samples),
        "launch_count": len({timed.sample.launch for timed in samples}),
        "candidate_count": len({p.candidate for p in medians_us.get(EXPLORE, ())}),
        "failures": failures,
    }


def _levels_in_use(setup: Setup) -> dict[Level, str]:
    """Name the network's levels that this run's ranks cross. No probe reached the others."""
    switches, groups = {n.switch for n in setup.nodes}, {n.group for n in setup.nodes}
    in_use = {
        Level.NODE: any(shape.ppn > 1 for shape in setup.shapes),
        Level.SWITCH: len(setup.nodes) > len(switches),
        Level.GROUP: len(switches) > len(groups),
        Level.GLOBAL: len(groups) > 1,
    }
    return {level: name for level, name in EDGE_NAMES.items() if in_use[level]}


def undo_lines(script: str) -> list[str]:
    """Return shell lines that undo the script. A variable that it adds to keeps other entries."""
    lines = []
    for line in script.splitlines():
        if not line.lstrip().startswith("export "):
            continue
        name, _, value = shlex.split(line)[1].partition("=")
        entry = value.removesuffix(f"${{{name}:+:${name}}}")
        if entry == value:
            lines.append(f"unset {name}")
            continue
        # Jobs are pointed at lasting copies, which lie below the folder that this script names.
        ours = PurePath(entry).name if entry.endswith(".so") else entry
        others = f"printenv {name} | tr : '\\n' | grep -vF {shlex.quote(ours)} | paste -sd: -"
        lines.append(f'export {name}="$({others})"')
    return list(dict.fromkeys(lines))
