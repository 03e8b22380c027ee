"""Find curves between the spots of a drawing that keep clear of its text."""

import cmath
from itertools import product

import numpy as np

Point = complex  # x + yj, with y downwards
Curve = tuple[Point, Point, Point, Point]  # the control points of a cubic Bezier curve

_CELL = 2
_TEXT, _CIRCLE, _EARLIER_CURVE = 80, 60, 2  # what crossing each costs, against 1 for open space
# A spot's text is below it, so curves meet it from the sides and from above.
_DEGREES = (20, 0, -25, -50, -90, -130, -155, 180, 160)
_HANDLES = [
    cmath.rect(length, np.radians(degrees)) for degrees in _DEGREES for length in (14, 40, 80)
]
_OUT, _IN = np.array(list(product(_HANDLES, repeat=2))).T
_T = np.linspace(0, 1, 96)
_WEIGHTS = np.array([(1 - _T) ** 3, 3 * (1 - _T) ** 2 * _T, 3 * (1 - _T) * _T**2, _T**3])


class Router:
    def __init__(self, width: int, height: int) -> None:
        self._cost = np.ones((height // _CELL + 1, width // _CELL + 1), np.uint8)
        self._cost[[0, -1], :] = self._cost[:, [0, -1]] = _CIRCLE  # keeps curves on the page

    def avoid_text(self, top_left: Point, bottom_right: Point) -> None:
        self._fill(top_left, bottom_right, _TEXT)

    def avoid_circle(self, centre: Point, radius: float) -> None:
        """Keep curves a little away from a circle, since one that grazes it seems to end there."""
        for degrees in (15, 45, 75):
            corner = cmath.rect(radius + 2, np.radians(degrees))
            self._fill(centre - corner, centre + corner, _CIRCLE)

    def route(self, start: Point, leaves_at: float, end: Point, arrives_at: float) -> Curve:
        """Return the cheapest curve between two centres, ending these distances short of them."""
        first, last = start + leaves_at * _OUT / abs(_OUT), end + arrives_at * _IN / abs(_IN)
        curves = np.stack([first, first + _OUT, last + _IN, last], axis=1)
        points = np.einsum("cp,pt->ct", curves, _WEIGHTS)
        rows = np.clip(points.imag // _CELL, 0, self._cost.shape[0] - 1).astype(int)
        columns = np.clip(points.real // _CELL, 0, self._cost.shape[1] - 1).astype(int)
        costs = self._cost[rows, columns]
        costs[(costs == _CIRCLE) & (abs(points - start) < leaves_at + 3 * _CELL)] = (
            1  # where it starts
        )
        steps = np.diff(points)
        turning = abs(np.angle(steps[:, 1:] * steps[:, :-1].conj())).sum(axis=1)
        best = np.argmin((abs(steps) * costs[:, 1:]).sum(axis=1) + 8 * turning)
        taken = rows[best], columns[best]
        self._cost[taken] = np.maximum(self._cost[taken], _EARLIER_CURVE)
        a, b, c, d = map(complex, curves[best])
        return a, b, c, d

    def _fill(self, top_left: Point, bottom_right: Point, cost: int) -> None:
        first, last = top_left / _CELL, bottom_right / _CELL + (1 + 1j)
        rows = slice(max(0, int(first.imag)), int(last.imag))
        self._cost[rows, max(0, int(first.real)) : int(last.real)] = cost
