"""Draw a tree on its topology, as one narrow SVG that any page can hold inline."""

import math
import textwrap
from xml.etree.ElementTree import Element, SubElement, tostring

from topology.layout import has_names
from topology.model import Level
from topology.units import counted, format_time
from tuner.trees.layout import EDGE_NAMES, EDGE_STYLES, Drawing, PlacedTree, Spot, boxes, describe
from tuner.trees.routing import Curve, Point, Router

_WIDTH = 360  # fits a phone, so that text is never drawn smaller than its stated size
_MARGIN = 6
_LINE = 15
_COLUMNS = 5
_ROW = 64
_RADIUS = 12
_HEAD = 7
_LETTER = 6.2  # the width of a letter, with room to spare
_NAME_LETTERS = 9
_INK = "#1a1a1a"


def tree_svg(placed: PlacedTree, title: str, legend: str = "", fold: bool | None = None) -> str:
    """Return the SVG. It has no ids, styles or scripts, so several can share a page.

    A network adds predicted arrival times. Large trees fold by switch unless `fold` says otherwise.
    """
    drawing = placed.drawing(fold)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _add(svg, "title", title)
    _add(svg, "rect", width="100%", height="100%", fill="white")
    top = _draw_legend(svg, placed, drawing.folded, title, legend)
    centres, height = _draw_boxes(svg, drawing, top)
    router = _router(svg, drawing, centres, height)
    for sender, child in drawing.tree.edges():
        level = drawing.spots[child].level
        assert level is not None
        curve = router.route(centres[sender], _RADIUS, centres[child], _RADIUS + _HEAD)
        _draw_edge(svg, curve, centres[child], level)
    for index, centre in centres.items():
        _draw_spot(svg, drawing.spots[index], centre, drawing.folded)
    svg.attrib |= {
        "viewBox": f"0 0 {_WIDTH} {height}",
        "style": "width:100%;max-width:540px;height:auto",
        "font-family": "sans-serif",
        "font-size": "11",
        "fill": _INK,
    }
    return tostring(svg, encoding="unicode")


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag)
    element.text = text
    for name, value in attributes.items():
        shown = round(value, 1) if isinstance(value, float) else value
        element.set(name.replace("_", "-"), str(shown))
    return element


def _draw_legend(svg: Element, placed: PlacedTree, folded: bool, title: str, legend: str) -> int:
    """Draw the title and the legend, and return the height at which they end."""
    caption = "Circles are ranks; the root is dark."
    if folded:
        caption = "Circles are switches, each with only the first edge that reaches it."
    if placed.arrival_us:
        caption += f" Times are the predicted {'last ' * folded}arrival of a small message."
    y = 0
    for weight, text, letters in (("bold", title, 46), ("normal", f"{caption} {legend}", 56)):
        for line in textwrap.wrap(text, letters):
            y += _LINE
            _add(svg, "text", line, x=_MARGIN, y=y, font_weight=weight)
    counts = [(level, count) for level, count in placed.edges_per_level.items() if count]
    for index, (level, count) in enumerate(counts):
        x = _MARGIN + index % 2 * _WIDTH // 2
        y += 0 if index % 2 else _LINE
        colour, width = EDGE_STYLES[level]
        _add(svg, "path", d=f"M{x} {y - 4}h18", stroke=colour, stroke_width=width)
        _add(svg, "text", f"{count:,} {EDGE_NAMES[level]}", x=x + 23, y=y)
    return y + 2 * _MARGIN


def _draw_boxes(svg: Element, drawing: Drawing, y: int) -> tuple[dict[int, Point], int]:
    """Draw the groups and switches. Return each spot's centre, and the height reached."""
    centres = {}
    for group, switches in boxes(drawing).items():
        top = y
        outer = _draw_box(svg, f"group {group}", _MARGIN, y, "#eef1f4")
        y += _LINE + _MARGIN
        for switch, indices in switches.items():
            rows = math.ceil(len(indices) / _COLUMNS)
            columns = math.ceil(len(indices) / rows)
            label_height = 0 if switch is None else _LINE
            if switch is not None:
                inner = _draw_box(svg, f"switch {switch}", 2 * _MARGIN, y, "white")
                inner.set("height", str(label_height + rows * _ROW))
            for slot, index in enumerate(indices):
                row, column = divmod(slot, columns)
                x = 2 * _MARGIN + (column + 0.5) * (_WIDTH - 4 * _MARGIN) / columns
                centres[index] = complex(x, y + label_height + row * _ROW + 2 * _RADIUS - 2)
            y += label_height + rows * _ROW + _MARGIN
        outer.set("height", str(y - top))
        y += _MARGIN
    return centres, y


def _draw_box(svg: Element, label: str, x: int, y: int, fill: str) -> Element:
    box = _add(svg, "rect", x=x, y=y, width=_WIDTH - 2 * x, rx=5, fill=fill, stroke="#c4cad1")
    _add(svg, "text", label, x=x + _MARGIN, y=y + _LINE - 1, fill="#555555")
    return box


def _router(svg: Element, drawing: Drawing, centres: dict[int, Point], height: int) -> Router:
    """Return a router that avoids the text drawn so far, the spots and their labels."""
    router = Router(_WIDTH, height)
    for text in svg.iter("text"):
        start = complex(float(text.attrib["x"]), float(text.attrib["y"]))
        router.avoid_text(start - 9j, start + _LETTER * len(text.text or "") + 1j)
    for index, centre in centres.items():
        router.avoid_circle(centre, _RADIUS)
        for line, middle in _labels(drawing.spots[index], centre, drawing.folded):
            half = _LETTER * len(line) / 2 + 3
            router.avoid_text(middle - half - 9j, middle + half + 1j)
    return router


def _draw_edge(svg: Element, curve: Curve, target: Point, level: Level) -> None:
    start, *handles, base = curve
    heading = (target - base) / abs(target - base)
    tip = base + heading * _HEAD
    colour, width = EDGE_STYLES[level]
    path = f"M{_xy(start)}C{' '.join(map(_xy, handles))} {_xy(base)}"
    _add(svg, "path", d=path, fill="none", stroke=colour, stroke_width=width)
    head = (tip, base + heading * 3.5j, base - heading * 3.5j)
    _add(svg, "polygon", points=" ".join(map(_xy, head)), fill=colour)


def _xy(point: Point) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _draw_spot(svg: Element, spot: Spot, centre: Point, folded: bool) -> None:
    x, y = centre.real, centre.imag
    group = _add(svg, "g", text_anchor="middle", font_size=10)
    _add(group, "title", ", ".join(describe(spot, folded)))
    fill, ink = (_INK, "white") if spot.level is None else ("white", _INK)
    _add(group, "circle", cx=x, cy=y, r=_RADIUS, fill=fill, stroke=_INK)
    _add(group, "text", str(spot.node.switch if folded else spot.rank), x=x, y=y + 3.5, fill=ink)
    halo = {"stroke": "white", "stroke_width": 3, "paint_order": "stroke"}
    for line, middle in _labels(spot, centre, folded):
        _add(group, "text", line, x=middle.real, y=middle.imag, **halo)


def _labels(spot: Spot, centre: Point, folded: bool) -> list[tuple[str, Point]]:
    """Return the lines of text under a spot, each with the middle of its baseline."""
    lines = []
    if folded:
        lines.append(counted(spot.ranks, "rank"))
    elif has_names([spot.node]):
        # Host names differ at their ends, short of the domain, which an address does not have.
        name = spot.node.name
        if not name.rpartition(".")[2].isdecimal():
            name = name.partition(".")[0]
        lines.append(name if len(name) <= _NAME_LETTERS else "…" + name[1 - _NAME_LETTERS :])
    if spot.arrival_us and spot.arrival_us[1]:
        lines.append(format_time(spot.arrival_us[1]))
    return [(line, centre + (_RADIUS + 11 * n) * 1j) for n, line in enumerate(lines, start=1)]
