"""3-vectors and 3 x 3 matrices as tuples, which live in registers. They keep their precision."""

import math

from xrayfeed.generator.compute.jit import shared
from xrayfeed.protocol.layout import Array

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]


@shared
def load(array: Array) -> Vector:
    return array[0], array[1], array[2]


@shared
def load_row(array: Array, row: int) -> Vector:
    return array[row, 0], array[row, 1], array[row, 2]


@shared
def load_matrix(array: Array) -> Matrix:
    return load_row(array, 0), load_row(array, 1), load_row(array, 2)


@shared
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@shared
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@shared
def times(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@shared
def along(start: Vector, direction: Vector, t: float) -> Vector:
    return add(start, times(direction, t))


@shared
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@shared
def length(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@shared
def apply(matrix: Matrix, a: Vector) -> Vector:
    return dot(matrix[0], a), dot(matrix[1], a), dot(matrix[2], a)
