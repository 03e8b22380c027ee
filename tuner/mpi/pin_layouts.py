"""Where a run's pins may be set. No guard in a file reaches a pin, so it is all or nothing."""

from collections.abc import Sequence

from topology.placement import Shape
from tuner.plan import Plan
from tuner.storage.records import Row, Setup
from tuner.validation.statistics import LEAST_GAIN, geometric_mean, is_slower


def pin_layouts(setup: Setup, plan: Plan, rows: Sequence[Row]) -> list[Shape]:
    """Return the layouts on which every pin gained. Pins share their files, so they go together."""
    pinned = [pin.collective for pin in plan.pins]
    stands_for = {shape: [shape] for shape in setup.shapes} | {
        region.check: [Shape(nodes, ppn) for ppn in region.ppns for nodes in region.nodes]
        for region in setup.regions
    }
    return sorted(
        layout
        for shape, layouts in stands_for.items()
        if pinned and all(_gained(setup, rows, collective, shape) for collective in pinned)
        for layout in layouts
    )


def _gained(setup: Setup, rows: Sequence[Row], collective: str, shape: Shape) -> bool:
    own = [row for row in rows if row.collective == collective and row.route == "pin"]
    if not own:  # it was confirmed on the searched layouts, and no more is known
        return shape in setup.shapes
    speedups = [row.speedup for row in own if row.shape == shape]
    return (
        any(speedup.low > 1 for speedup in speedups)
        and not any(map(is_slower, speedups))
        and geometric_mean(speedup.ratio for speedup in speedups) >= LEAST_GAIN
    )
