"""Adds polygons up into a phantom's vertices, edges and jumps."""

import math
from typing import NamedTuple, Self

import numpy as np

from xrayfeed.generator.compute.jit import host
from xrayfeed.protocol.layout import Array

MOST_SIDES = 96
VERTICES, EDGES = range(2)


class Canvas(NamedTuple):
    """`counts` goes on rising past the capacity, which so can be found wanting afterwards."""

    counts: Array
    vertices: Array
    ends: Array
    jumps: Array
    # The edges that start at a vertex form a chain, in which an edge's twin is looked for.
    first_edge: Array
    next_edge: Array
    # Two polygons, between which clipping goes back and forth: x, y, and the vertex or -1.
    corners: Array

    @classmethod
    def new(cls, capacity: int, materials: int) -> Self:
        ends, chains = np.empty((capacity, 2), np.int64), np.empty((2, capacity), np.int64)
        vertices, jumps = np.empty((capacity, 2)), np.empty((capacity, materials))
        corners = np.empty((2, 2 * MOST_SIDES, 3))
        return cls(np.zeros(2, np.int64), vertices, ends, jumps, chains[0], chains[1], corners)


class Disc(NamedTuple):
    """A regular polygon. One of no sides stands for the whole plane."""

    x: float
    y: float
    radius: float
    turn: float
    sides: int


@host
def add_vertex(canvas: Canvas, x: float, y: float) -> int:
    vertex = min(canvas.counts[VERTICES], len(canvas.vertices) - 1)
    canvas.counts[VERTICES] += 1
    canvas.vertices[vertex, 0], canvas.vertices[vertex, 1], canvas.first_edge[vertex] = x, y, -1
    return int(vertex)


@host
def add_triangle(canvas: Canvas, triangle: Array, within: Disc, fractions: Array) -> None:
    """Add `fractions` wherever an anticlockwise triangle of vertices overlaps the disc."""
    polygon, spare, corners = canvas.corners[0], canvas.corners[1], 3
    for corner in range(3):
        vertex = triangle[corner]
        _put(polygon, corner, canvas.vertices[vertex, 0], canvas.vertices[vertex, 1], float(vertex))
    if within.sides:
        step = math.tau / within.sides
        cosine, sine, reach = math.cos(step), math.sin(step), within.radius * math.cos(step / 2)
        x, y = math.cos(within.turn), math.sin(within.turn)
        for _ in range(within.sides):
            limit = reach + x * within.x + y * within.y
            if _crosses(polygon, corners, x, y, limit):
                corners = _clip(polygon, corners, x, y, limit, spare)
                polygon, spare = spare, polygon
            if corners < 3:
                return
            x, y = x * cosine - y * sine, x * sine + y * cosine
    for corner in range(corners):
        if polygon[corner, 2] < 0:
            polygon[corner, 2] = add_vertex(canvas, polygon[corner, 0], polygon[corner, 1])
    for corner in range(corners):
        start, end = int(polygon[corner, 2]), int(polygon[(corner + 1) % corners, 2])
        _add_edge(canvas, start, end, fractions)


@host
def _put(polygon: Array, corner: int, x: float, y: float, vertex: float) -> int:
    polygon[corner, 0], polygon[corner, 1], polygon[corner, 2] = x, y, vertex
    return corner + 1


@host
def _crosses(polygon: Array, corners: int, x: float, y: float, limit: float) -> bool:
    farthest = -1e30
    for corner in range(corners):
        farthest = max(farthest, polygon[corner, 0] * x + polygon[corner, 1] * y)
    return farthest > limit


@host
def _clip(polygon: Array, corners: int, x: float, y: float, limit: float, into: Array) -> int:
    """Sutherland and Hodgman's step: keep what lies up to `limit` along (x, y)."""
    made, a = 0, polygon[corners - 1]
    for corner in range(corners):
        b = polygon[corner]
        a_beyond, b_beyond = a[0] * x + a[1] * y - limit, b[0] * x + b[1] * y - limit
        if (a_beyond > 0) != (b_beyond > 0):
            t = a_beyond / (a_beyond - b_beyond)
            made = _put(into, made, a[0] + t * (b[0] - a[0]), a[1] + t * (b[1] - a[1]), -1.0)
        if b_beyond <= 0:
            made = _put(into, made, b[0], b[1], b[2])
        a = b
    return made


@host
def _add_edge(canvas: Canvas, start: int, end: int, fractions: Array) -> None:
    sign = 1 if start < end else -1
    start, end = min(start, end), max(start, end)
    edge = canvas.first_edge[start]
    while edge >= 0 and canvas.ends[edge, 1] != end:
        edge = canvas.next_edge[edge]
    if edge < 0:
        edge = canvas.counts[EDGES]
        canvas.counts[EDGES] += 1
        if edge >= len(canvas.ends):
            return
        canvas.ends[edge, 0], canvas.ends[edge, 1] = start, end
        canvas.next_edge[edge], canvas.first_edge[start] = canvas.first_edge[start], edge
        canvas.jumps[edge] = 0
    for material in range(len(fractions)):
        canvas.jumps[edge, material] += sign * fractions[material]
