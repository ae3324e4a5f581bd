"""Fewer triangles for the same surface, by joining the two ends of edges.

The new vertex keeps the enclosed volume, and lies nearest to the planes around it (Lindstrom and
Turk, 1998). Joining vertices never opens a surface, so its topology needs no care. The arithmetic
is plain IEEE, since every worker must get the same triangles.
"""

from typing import NamedTuple

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.jit import exact, exact_entry, i64
from xrayfeed.generator.surfaces.surface import Surface
from xrayfeed.protocol.layout import Array

Point = tuple[float, float, float]

# In voxels: what only rounding moves a surface by; and the steps in which more is allowed.
_LOSSLESS, _TOLERANCES = 1e-5, (0.2, 0.3, 0.5)
# A surface may also move by no more than this share of the thickness there.
_THICKNESS_SHARE = 0.12
_EDGES_TRIED = 3
_DEAD = -1


class _Mesh(NamedTuple):
    vertices: Array
    thickness: Array
    triangles: Array
    # The triangles of vertex n, when the pass began, are around[starts[n] : starts[n + 1]].
    starts: Array
    around: Array
    is_moved: Array


def decimated(
    surface: Surface, thickness: Array, enough: int, longest: float, coarseness: float
) -> Surface:
    """Flat parts are always joined. The rest is smoothed until there are `enough` triangles.

    No edge grows past `longest` voxels. `coarseness` is a factor on how far the surface may move.
    """
    (vertices, triangles), thickness = surface, thickness * coarseness
    for tolerance in (_LOSSLESS, *(coarseness * each for each in _TOLERANCES)):
        is_lossless, left = tolerance == _LOSSLESS, 0.0
        while left < (0.85 if is_lossless else 0.96) and (is_lossless or len(triangles) > enough):
            interruption.check()
            count = len(vertices)
            index = np.zeros(count + 2, np.int64), np.empty(3 * len(triangles), np.int32)
            mesh = _Mesh(vertices, thickness, triangles, *index, np.zeros(count, np.int32))
            kept_vertices, kept = _join_edges(mesh, tolerance, longest)
            left, triangles = kept / len(triangles), triangles[:kept]
            vertices, thickness = vertices[:kept_vertices], thickness[:kept_vertices]
    return Surface(vertices.copy(), triangles.copy())


@exact
def _point(vertices: Array, number: int) -> Point:
    return vertices[number, 0], vertices[number, 1], vertices[number, 2]


@exact
def _less(a: Point, b: Point, factor: float = 1.0) -> Point:
    return a[0] - factor * b[0], a[1] - factor * b[1], a[2] - factor * b[2]


@exact
def _dot(a: Point, b: Point) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@exact
def _cross(a: Point, b: Point) -> Point:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@exact
def _others(triangles: Array, number: int, vertex: int) -> tuple[int, int]:
    """The two vertices that follow this one."""
    a, b, c = triangles[number, 0], triangles[number, 1], triangles[number, 2]
    return (b, c) if a == vertex else (c, a) if b == vertex else (a, b)


@exact_entry
def _join_edges(mesh: _Mesh, tolerance: float, longest: float) -> tuple[int, int]:
    """Move each vertex at most once. Returns how many vertices and triangles are left."""
    vertices, _, triangles, starts, around, is_moved = mesh
    for number in range(len(triangles)):
        for corner in range(3):
            starts[triangles[number, corner] + 2] += 1
    for vertex in range(len(vertices)):
        starts[vertex + 2] += starts[vertex + 1]
    for number in range(len(triangles)):
        for corner in range(3):
            around[starts[triangles[number, corner] + 1]] = number
            starts[triangles[number, corner] + 1] += 1
    for vertex in range(len(vertices)):
        tried = (-1.0, -1)
        for _ in range(0 if is_moved[vertex] else _EDGES_TRIED):
            tried = _next_edge(mesh, vertex, tried)
            if tried[1] < 0 or _join(mesh, vertex, tried[1], tolerance, longest):
                break
    return _drop_unused(mesh)


@exact
def _next_edge(mesh: _Mesh, vertex: int, last: tuple[float, int]) -> tuple[float, int]:
    """The squared length and the other end of the shortest edge after the last, or an end of -1."""
    best, own = (1e300, -1), _point(mesh.vertices, vertex)
    for at in range(mesh.starts[vertex], mesh.starts[vertex + 1]):
        if mesh.triangles[mesh.around[at], 0] != _DEAD:
            other = _others(mesh.triangles, mesh.around[at], vertex)[0]
            apart = _less(_point(mesh.vertices, other), own)
            edge = _dot(apart, apart), i64(other)
            if not mesh.is_moved[other] and last < edge < best:
                best = edge
    return best


@exact
def _join(mesh: _Mesh, u: int, v: int, tolerance: float, longest: float) -> bool:
    vertices, thickness, triangles, starts, around, is_moved = mesh
    edge = _less(_point(vertices, v), _point(vertices, u))
    middle = _less(_point(vertices, u), edge, -0.5)
    shift, moved_squared = _best_shift(mesh, u, v, middle, tolerance)
    allowed = min(tolerance, _THICKNESS_SHARE * min(thickness[u], thickness[v]))
    if not (moved_squared <= allowed * allowed and _dot(shift, shift) <= _dot(edge, edge)):
        return False
    joined = _less(middle, shift, -1.0)
    for own, other in ((u, v), (v, u)):
        for at in range(starts[own], starts[own + 1]):
            b, c = _others(triangles, around[at], own)
            if triangles[around[at], 0] != _DEAD and b != other and c != other:
                pb, pc, was = _point(vertices, b), _point(vertices, c), _point(vertices, own)
                to_b, to_c = _less(pb, joined), _less(pc, joined)
                turn = _dot(_cross(to_b, to_c), _cross(_less(pb, was), _less(pc, was)))
                if turn < 1e-6 or _dot(to_b, to_b) > longest * longest:
                    return False
    for at in range(starts[v], starts[v + 1]):
        row = triangles[around[at]]
        if row[0] == u or row[1] == u or row[2] == u:
            row[0] = _DEAD
        for corner in range(3):
            row[corner] = u if row[corner] == v else row[corner]
    vertices[u, 0], vertices[u, 1], vertices[u, 2] = joined
    thickness[u], is_moved[u], is_moved[v] = (thickness[u] + thickness[v]) / 2, 1, 1
    return True


@exact
def _best_shift(
    mesh: _Mesh, u: int, v: int, middle: Point, tolerance: float
) -> tuple[Point, float]:
    """From the edge's middle; and the mean square by which the triangles then move, by area."""
    vertices, _, triangles, starts, around, _ = mesh
    x = y = z = pull = normals = (0.0, 0.0, 0.0)
    squares = volume = 0.0
    label = -1
    for own in (u, v):
        a = _less(_point(vertices, own), middle)
        for at in range(starts[own], starts[own + 1]):
            number = around[at]
            b, c = _others(triangles, number, own)
            if triangles[number, 0] == _DEAD or (own == v and (b == u or c == u)):
                continue
            pb, pc = _less(_point(vertices, b), middle), _less(_point(vertices, c), middle)
            normal = _cross(_less(pb, a), _less(pc, a))
            height = _dot(normal, a)
            x, y = _less(x, normal, -normal[0]), _less(y, normal, -normal[1])
            z, pull = _less(z, normal, -normal[2]), _less(pull, normal, -height)
            squares += height * height
            # Where three labels meet, one of them keeps its volume.
            label = triangles[number, 3] if label < 0 else label
            side = 1.0 * (triangles[number, 3] == label) - 1.0 * (triangles[number, 4] == label)
            normals, volume = _less(normals, normal, -side), volume + side * height
    weight = x[0] + y[1] + z[2]
    # A slight pull to the middle settles what the planes leave open.
    ease = weight * min(tolerance * tolerance * 100, 5e-3)
    rows = (x[0] + ease, x[1], x[2]), (y[0], y[1] + ease, y[2]), (z[0], z[1], z[2] + ease)
    shift, give = _solved(rows, pull), _solved(rows, normals)
    if _dot(normals, normals) > 1e-9 * weight:
        shift = _less(shift, give, (_dot(normals, shift) - volume) / _dot(normals, give))
    squares += _dot(shift, _less((_dot(x, shift), _dot(y, shift), _dot(z, shift)), pull, 2.0))
    return shift, squares / weight


@exact
def _solved(rows: tuple[Point, Point, Point], right: Point) -> Point:
    """For a symmetric matrix."""
    a, b, c = _cross(rows[1], rows[2]), _cross(rows[2], rows[0]), _cross(rows[0], rows[1])
    per = 1 / _dot(rows[0], a)
    return _dot(a, right) * per, _dot(b, right) * per, _dot(c, right) * per


@exact
def _drop_unused(mesh: _Mesh) -> tuple[int, int]:
    vertices, thickness, triangles, _, _, numbers = mesh
    numbers[:] = kept = kept_vertices = 0
    for number in range(len(triangles)):
        if triangles[number, 0] != _DEAD:
            for column in range(5):
                triangles[kept, column] = triangles[number, column]
            numbers[triangles[kept, 0]] = numbers[triangles[kept, 1]] = 1
            numbers[triangles[kept, 2]] = 1
            kept += 1
    for vertex in range(len(vertices)):
        if numbers[vertex]:
            x, y, z = _point(vertices, vertex)
            vertices[kept_vertices, 0], vertices[kept_vertices, 1] = x, y
            vertices[kept_vertices, 2], thickness[kept_vertices] = z, thickness[vertex]
            numbers[vertex], kept_vertices = kept_vertices, kept_vertices + 1
    for number in range(kept):
        for corner in range(3):
            triangles[number, corner] = numbers[triangles[number, corner]]
    return kept_vertices, kept
