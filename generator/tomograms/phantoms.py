"""Draws Delaunay phantoms, in units of their size: each fills the square from -1/2 to 1/2."""

import math
from typing import NamedTuple

import numpy as np

from xrayfeed.generator.compute import draws
from xrayfeed.generator.compute.jit import Record, entry, host
from xrayfeed.generator.tomograms.delaunay import triangulate
from xrayfeed.generator.tomograms.polygons import (
    EDGES,
    MOST_SIDES,
    VERTICES,
    Canvas,
    Disc,
    add_triangle,
    add_vertex,
)
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.schema.physics import whole
from xrayfeed.protocol.recipes.schema.tomograms import OUTLINES, Phantom

_POLYGON, _HOLLOW = OUTLINES.index("polygon"), OUTLINES.index("hollow")
_INCLUSION_SIDES = 12
_PLACES_TRIED = 32
_SPANS = ("points", "porosity", "bore_share", "inclusions", "pores", "inclusion_mm")
_PLAN = np.dtype([*((name, "f8", 2) for name in _SPANS), ("uniform_share", "f8")], align=True)


class Phantoms(NamedTuple):
    """A row for each phantom. `radii` is how far it reaches from the axis."""

    counts: Array
    radii: Array
    vertices: Array
    ends: Array
    jumps: Array


class _Work(NamedTuple):
    stream: Array
    points: Array
    triangles: Array
    rim: Array
    fractions: Array
    change: Array
    spots: Array


class PhantomSampler:
    def __init__(self, phantom: Phantom) -> None:
        spans = (getattr(phantom, name) for name in _SPANS)
        self._plans = np.array([(*spans, phantom.uniform_share)], _PLAN)
        self._outlines = np.array([OUTLINES.index(outline) for outline in phantom.outlines])
        given = phantom.volume_fractions
        self._fixed = np.array(whole(list(given)) if given else [], float)
        self._materials = len(phantom.materials)
        # A round outline is cut from a square, which adds its corners.
        points = phantom.points[1] + 4
        self._capacity, triangles = 3 * points, 2 * points + 1
        self._work = _Work(
            np.empty(2, np.uint64),
            np.empty((points + 3, 2)),
            np.empty((triangles, 3), np.int64),
            np.empty((3 * triangles, 2), np.int64),
            np.empty((triangles, self._materials)),
            np.empty(self._materials),
            np.empty((phantom.inclusions[1] + phantom.pores[1], 3)),
        )

    def sample(self, keys: Array, sizes_mm: Array) -> Phantoms:
        while True:
            shape = len(keys), self._capacity
            made = Phantoms(
                np.zeros((len(keys), 2), np.int64),
                np.zeros(len(keys)),
                np.zeros((*shape, 2)),
                np.zeros((*shape, 2), np.uint32),
                np.zeros((*shape, self._materials), np.float32),
            )
            canvas = Canvas.new(self._capacity, self._materials)
            settings = self._plans, self._outlines, self._fixed
            _draw_all(*settings, keys.copy(), sizes_mm, self._work, canvas, made)
            vertices, edges = made.counts.max(axis=0)
            if max(vertices, edges) <= self._capacity:
                return made._replace(vertices=made.vertices[:, :vertices])
            self._capacity = 3 * max(vertices, edges) // 2


@entry
def _draw_all(
    plans: Array,
    outlines: Array,
    fixed: Array,
    keys: Array,
    sizes_mm: Array,
    work: _Work,
    canvas: Canvas,
    made: Phantoms,
) -> None:
    for item in range(len(keys)):
        work.stream[0], work.stream[1] = keys[item], 0
        canvas.counts[:] = 0
        outline = outlines[draws.below(work.stream, len(outlines))]
        made.radii[item] = _draw(plans[0], outline, fixed, sizes_mm[item], work, canvas)
        _copy(canvas, made, item)


@host
def _draw(
    plan: Record, outline: int, fixed: Array, size_mm: float, work: _Work, canvas: Canvas
) -> float:
    stream = work.stream
    points = _draw_points(stream, _count(stream, plan["points"]), outline, work.points)
    triangles = work.triangles[: triangulate(work.points, points, work.triangles, work.rim)]
    radius = 0.5
    for point in work.points[:points]:
        add_vertex(canvas, point[0], point[1])
        radius = max(radius, math.hypot(point[0], point[1])) if outline == _POLYGON else 0.5
    uniform = draws.unit(stream) < plan["uniform_share"]
    for number in range(len(triangles)):
        if number and uniform:
            _set(work.fractions[number], work.fractions[0], 1.0)
        else:
            _draw_fractions(stream, plan, fixed, work.fractions[number])

    rim = Disc(0.0, 0.0, 0.5, draws.unit(stream), 0 if outline == _POLYGON else MOST_SIDES)
    bore_radius = 0.5 * draws.within(stream, plan["bore_share"]) * (outline == _HOLLOW)
    for number, triangle in enumerate(triangles):
        add_triangle(canvas, triangle, rim, work.fractions[number])
    if outline == _HOLLOW:
        _replace(canvas, work, triangles, Disc(0.0, 0.0, bore_radius, rim.turn, MOST_SIDES), -1)

    inclusions, placed = _count(stream, plan["inclusions"]), 0
    for spot in range(inclusions + _count(stream, plan["pores"])):
        reach = 0.5 * draws.within(stream, plan["inclusion_mm"]) / size_mm
        found, x, y = _place(work, triangles, outline, bore_radius, reach, placed)
        if found:
            work.spots[placed, 0], work.spots[placed, 1], work.spots[placed, 2] = x, y, reach
            placed += 1
            material = draws.below(stream, len(work.change)) if spot < inclusions else -1
            disc = Disc(x, y, reach, draws.unit(stream), _INCLUSION_SIDES)
            _replace(canvas, work, triangles, disc, material)
    return radius


@host
def _count(stream: Array, span: Array) -> int:
    return int(span[0]) + draws.below(stream, int(span[1] - span[0]) + 1)


@host
def _set(target: Array, source: Array, factor: float) -> None:
    for number in range(len(target)):
        target[number] = factor * source[number]


@host
def _draw_points(stream: Array, count: int, outline: int, points: Array) -> int:
    for axis in range(2):
        low, high = 1.0, 0.0
        for point in range(count):
            points[point, axis] = value = draws.unit(stream)
            low, high = min(low, value), max(high, value)
        # A polygon touches all four sides of its box.
        low, high = (low, high) if outline == _POLYGON else (0.0, 1.0)
        for point in range(count):
            points[point, axis] = (points[point, axis] - low) / (high - low) - 0.5
    if outline == _POLYGON:
        return count
    for corner in range(4):
        # Unequal, since four points on one circle have no single triangulation.
        far = draws.between(stream, 0.55, 0.6)
        points[count + corner, 0] = far if corner & 1 else -far
        points[count + corner, 1] = far if corner & 2 else -far
    return count + 4


@host
def _draw_fractions(stream: Array, plan: Record, fixed: Array, fractions: Array) -> None:
    """Uniform over all mixes that add up to 1, less the porosity."""
    total = 0.0
    for material in range(len(fractions)):
        drawn = 1e-30 - math.log(1 - draws.unit(stream))
        fractions[material] = fixed[material] if len(fixed) else drawn
        total += fractions[material]
    _set(fractions, fractions, (1 - draws.within(stream, plan["porosity"])) / total)


@host
def _place(
    work: _Work, triangles: Array, outline: int, bore_radius: float, reach: float, placed: int
) -> tuple[bool, float, float]:
    """A centre in the phantom, for a spot that touches no other, nor a round outline."""
    for _ in range(_PLACES_TRIED):
        x, y = draws.unit(work.stream) - 0.5, draws.unit(work.stream) - 0.5
        if outline == _POLYGON:
            free = _inside(work.points, triangles, x, y)
        else:
            free = (bore_radius + reach) * (bore_radius > 0) <= math.hypot(x, y) < 0.499 - reach
        for spot in work.spots[:placed]:
            free = free and math.hypot(x - spot[0], y - spot[1]) > reach + spot[2]
        if free:
            return True, x, y
    return False, 0.0, 0.0


@host
def _inside(points: Array, triangles: Array, x: float, y: float) -> bool:
    for triangle in triangles:
        left_of = 0
        for corner in range(3):
            a, b = points[triangle[corner]], points[triangle[(corner + 1) % 3]]
            left_of += (b[0] - a[0]) * (y - a[1]) >= (b[1] - a[1]) * (x - a[0])
        if left_of == 3:
            return True
    return False


@host
def _replace(canvas: Canvas, work: _Work, triangles: Array, disc: Disc, material: int) -> None:
    """Make the phantom pure `material` within the disc; or empty, for -1."""
    for number, triangle in enumerate(triangles):
        _set(work.change, work.fractions[number], -1.0)
        if material >= 0:
            work.change[material] += 1
        add_triangle(canvas, triangle, disc, work.change)


@host
def _copy(canvas: Canvas, made: Phantoms, item: int) -> None:
    vertices, edges = canvas.counts[VERTICES], canvas.counts[EDGES]
    made.counts[item, VERTICES], made.counts[item, EDGES] = vertices, edges
    if max(vertices, edges) <= len(canvas.ends):
        for vertex in range(vertices):
            _set(made.vertices[item, vertex], canvas.vertices[vertex], 1.0)
        for edge in range(edges):
            _set(made.ends[item, edge], canvas.ends[edge], 1.0)
            _set(made.jumps[item, edge], canvas.jumps[edge], 1.0)
