"""Putting the page together."""

from importlib.metadata import version
from statistics import fmean, median

from jinja2 import Environment, PackageLoader, StrictUndefined

from algorithms.candidate import Candidate
from topology import hostlist
from topology.layout import has_names, layout_of
from topology.units import format_size, format_time
from tuner.bench import EXPLORE
from tuner.report import evidence, plots
from tuner.report.axes import own_style
from tuner.report.deployment import script_of, undo_lines
from tuner.report.drawings import chosen_trees, draw_trees
from tuner.report.winners import winner_maps
from tuner.run import Run
from tuner.stats import geometric_mean
from tuner.summary import deploy_line, failures_of, label, remarks, sentence, verdicts
from tuner.trees.layout import EDGE_NAMES, counted

_CLOSE_FACTOR = 1.25


def render(run: Run) -> str:
    with own_style():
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
        "short_size": _short_size,
        "time": format_time,
        "ratio": "{:.2f}x".format,
        "label": _label,
        "counted": counted,
        "hosts": hostlist.abridge,
        "sentence": sentence,
    }
    return templates


def _content(run: Run) -> dict[str, object]:
    samples = evidence.samples_of(run)
    medians_us = evidence.medians_by_stage(samples)
    rows, script = run.result.rows, script_of(run)
    outcomes = verdicts(rows)
    final_gains = {
        name: geometric_mean(verdict.gain for verdict in outcomes if verdict.collective == name)
        for name in dict.fromkeys(row.collective for row in rows)
    }
    pairs = evidence.model_pairs(run, medians_us.get(EXPLORE, {}))
    trees = chosen_trees(run)
    return {
        "run": run,
        "source": run.setup.source,
        "release": version("mpi-tuner"),
        "plots": plots,
        "colours": plots.colours_of(list(final_gains)),
        "verdicts": outcomes,
        "gain": geometric_mean(verdict.gain for verdict in outcomes),
        "remarks": remarks(run),
        "deploy": deploy_line(run),
        "script": script,
        "undo": undo_lines(script),
        "runners_up": evidence.runners_up(run, medians_us),
        "winner_maps": winner_maps(rows),
        "layout": layout_of(run.setup.nodes),
        "has_names": has_names(run.setup.nodes),
        "edge_names": EDGE_NAMES,
        "tree_count": len(trees),
        "drawings": draw_trees(run, trees),
        "pairs": pairs,
        "model_error": pairs and median(pair.error_factor for pair in pairs),
        "close_factor": _CLOSE_FACTOR,
        "close_share": pairs and fmean(pair.error_factor <= _CLOSE_FACTOR for pair in pairs),
        "curves": evidence.progress(run, samples),
        "final_gains": final_gains,
        "fresh_spans_s": evidence.fresh_launch_spans_s(samples),
        "sample_count": len(samples),
        "launch_count": len({timed.sample.launch for timed in samples}),
        "candidate_count": len({p.candidate for p in medians_us.get(EXPLORE, ())}),
        "failures": failures_of(run),
    }


def _short_size(size_bytes: int) -> str:
    """For a narrow column: `~724 KiB`, where the exact size is 741456 B."""
    unit_bytes = 1 << 10 * max(0, (size_bytes.bit_length() - 4) // 10)
    rounded_bytes = round(size_bytes / unit_bytes) * unit_bytes
    return "~" * (rounded_bytes != size_bytes) + format_size(rounded_bytes)


def _label(candidate: Candidate) -> str:
    return "the exported files" if evidence.is_export(candidate) else label(candidate)
