"""Lay a run's extensions over what its last search found. The search's own records never change."""

from collections.abc import Sequence
from dataclasses import replace

from algorithms.candidate import Delivery
from tuner.storage.records import Extension, Result, Setup


def latest(extensions: Sequence[Extension]) -> list[Extension]:
    """Return each layout's last extension. One that had more time replaces a hurried one."""
    return list({extension.shape: extension for extension in extensions}.values())


def extended(setup: Setup, result: Result, extensions: Sequence[Extension]) -> tuple[Setup, Result]:
    """Return the setup and the result with the extensions' layouts, rules and rows."""
    nodes = setup.nodes
    for extension in filter(lambda each: each.nodes, extensions):
        names = {node.name for node in extension.nodes}
        nodes = (*extension.nodes, *(node for node in nodes if node.name not in names))
    current, plan = latest(extensions), result.plan
    shapes = sorted({*setup.shapes, *(e.shape for e in current)}, key=lambda s: (s.ppn, s.nodes))
    for extension in current:
        # A folder has one set of pins, and an extension's rows say whether its layout gets them.
        own = extension.plan
        plan += own.by(Delivery.FILE, Delivery.PRELOAD) if plan.pins else own
    order = list(dict.fromkeys(row.collective for row in result.rows))
    rows = [*result.rows, *(row for extension in current for row in extension.rows)]
    rows.sort(key=lambda row: (order.index(row.collective), row.shape.ppn, row.shape))
    return (
        replace(setup, shapes=tuple(shapes), nodes=nodes),
        replace(result, plan=plan + extensions[-1].between, rows=tuple(rows)),
    )
