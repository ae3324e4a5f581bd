"""The matrix algebra that only scenes need."""

import math

from xrayfeed.generator.compute.jit import host
from xrayfeed.generator.compute.vectors import Matrix, Vector, apply, dot, length, times
from xrayfeed.protocol.layout import Array

IDENTITY: Matrix = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@host
def store(array: Array, vector: Vector) -> None:
    array[0], array[1], array[2] = vector


@host
def transposed(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@host
def composed(a: Matrix, b: Matrix) -> Matrix:
    columns = transposed(b)
    return apply(columns, a[0]), apply(columns, a[1]), apply(columns, a[2])


@host
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@host
def inverted(m: Matrix) -> Matrix:
    x, y, z = cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])
    factor = 1 / dot(m[0], x)
    return transposed((times(x, factor), times(y, factor), times(z, factor)))


@host
def store_matrix(array: Array, matrix: Matrix) -> None:
    for row in range(3):
        store(array[row], matrix[row])


@host
def diagonal(a: Vector) -> Matrix:
    return (a[0], 0.0, 0.0), (0.0, a[1], 0.0), (0.0, 0.0, a[2])


@host
def determinant(m: Matrix) -> float:
    return dot(m[0], cross(m[1], m[2]))


@host
def normalised(a: Vector) -> Vector:
    return times(a, 1 / length(a))


@host
def frame_around(z: Vector) -> Matrix:
    """Right-handed axes as rows, of which the last is that unit vector."""
    y = normalised(cross(z, (1.0, 0.0, 0.0) if abs(z[0]) < 0.7 else (0.0, 1.0, 0.0)))
    return cross(y, z), y, z


@host
def rotation(angles_deg: Vector) -> Matrix:
    """Right-handed turns about x, then y, then z."""
    x, y, z = times(angles_deg, math.pi / 180)
    about_x = (1.0, 0.0, 0.0), (0.0, math.cos(x), -math.sin(x)), (0.0, math.sin(x), math.cos(x))
    about_y = (math.cos(y), 0.0, math.sin(y)), (0.0, 1.0, 0.0), (-math.sin(y), 0.0, math.cos(y))
    about_z = (math.cos(z), -math.sin(z), 0.0), (math.sin(z), math.cos(z), 0.0), (0.0, 0.0, 1.0)
    return composed(about_z, composed(about_y, about_x))


@host
def box_reach(matrix: Matrix, half: Vector) -> Vector:
    """How far a box of these half sides extends along each axis once it is mapped."""
    x, y, z = matrix
    return (
        abs(x[0]) * half[0] + abs(x[1]) * half[1] + abs(x[2]) * half[2],
        abs(y[0]) * half[0] + abs(y[1]) * half[1] + abs(y[2]) * half[2],
        abs(z[0]) * half[0] + abs(z[1]) * half[1] + abs(z[2]) * half[2],
    )
