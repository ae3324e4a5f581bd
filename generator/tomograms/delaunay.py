"""Bowyer and Watson's triangulation. SciPy's takes longer than a GPU may spend on a whole tuple."""

from xrayfeed.generator.compute.jit import host
from xrayfeed.protocol.layout import Array

# The enclosing triangle's size. Slivers on the hull with a wider circumcircle are lost.
_FAR = 1e4


@host
def triangulate(points: Array, count: int, triangles: Array, rim: Array) -> int:
    """Fill `triangles` anticlockwise for the first `count` points, and return how many there are.

    The points lie within about 1 of the origin, and are followed by three spare rows.
    `triangles` and `rim` have room for 2 count + 1 triangles and their edges.
    """
    for corner, (x, y) in enumerate(((-_FAR, -_FAR), (_FAR, -_FAR), (0.0, _FAR))):
        points[count + corner, 0], points[count + corner, 1] = x, y
        triangles[0, corner] = count + corner
    made = 1
    for point in range(count):
        kept = edges = 0
        for number in range(made):
            a, b, c = triangles[number, 0], triangles[number, 1], triangles[number, 2]
            if _in_circle(points, a, b, c, point):
                for start, end in ((a, b), (b, c), (c, a)):
                    edges = _add_or_cancel(rim, edges, start, end)
            else:
                kept = _put(triangles, kept, a, b, c)
        made = kept
        for edge in range(min(edges, len(triangles) - kept)):
            made = _put(triangles, made, rim[edge, 0], rim[edge, 1], point)
    kept = 0
    for number in range(made):
        a, b, c = triangles[number, 0], triangles[number, 1], triangles[number, 2]
        if max(a, b, c) < count:
            kept = _put(triangles, kept, a, b, c)
    return kept


@host
def _put(triangles: Array, number: int, a: int, b: int, c: int) -> int:
    triangles[number, 0], triangles[number, 1], triangles[number, 2] = a, b, c
    return number + 1


@host
def _in_circle(points: Array, a: int, b: int, c: int, point: int) -> bool:
    x, y = points[point, 0], points[point, 1]
    ax, ay, bx, by = points[a, 0] - x, points[a, 1] - y, points[b, 0] - x, points[b, 1] - y
    cx, cy = points[c, 0] - x, points[c, 1] - y
    lifted = (ax * ax + ay * ay) * (bx * cy - cx * by) + (bx * bx + by * by) * (cx * ay - ax * cy)
    return bool(lifted + (cx * cx + cy * cy) * (ax * by - bx * ay) > 0)


@host
def _add_or_cancel(rim: Array, edges: int, start: int, end: int) -> int:
    for edge in range(edges):
        if rim[edge, 0] == end and rim[edge, 1] == start:
            rim[edge, 0], rim[edge, 1] = rim[edges - 1, 0], rim[edges - 1, 1]
            return edges - 1
    rim[edges, 0], rim[edges, 1] = start, end
    return edges + 1
