"""A label volume's surface, which is kept in the cache if it takes long to make."""

import hashlib
import inspect
from pathlib import Path

import numpy as np

from xrayfeed.generator.compute.store import stored
from xrayfeed.generator.surfaces import decimation, faces
from xrayfeed.generator.surfaces.surface import Surface
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.support.progress import say

_FEW_FACES, _MANY_FACES = 2**15, 2**20


def surface_of(
    labels: Array, count: int, is_slice: bool, enough: int, longest: float, coarseness: float
) -> Surface:
    """`count` is the number of its faces. The last three are as in `decimated`."""
    if is_slice or not count:
        return faces.voxel_faces(labels, count, is_slice)[0]

    def packed() -> Array:
        if count > _MANY_FACES:
            say("Making the model's surfaces, which are then kept in the cache...")
        whole = faces.voxel_faces(labels, count, False)
        vertices, triangles = decimation.decimated(*whole, enough, longest, coarseness)
        bits = vertices.astype(np.float32).view(np.int32).ravel()
        return np.concatenate([[len(bits)], bits, triangles.ravel()], dtype=np.int32)

    if count < _FEW_FACES:
        numbers = packed()
    else:
        code = [Path(inspect.getfile(each)).read_text("utf-8") for each in (decimation, faces)]
        key = repr((code, labels.shape, enough, longest, coarseness)).encode()
        numbers = stored("surfaces", key + hashlib.sha256(labels.tobytes()).digest(), packed)
    bits, triangles = np.split(numbers[1:], numbers[:1])
    return Surface(bits.view(np.float32).reshape(-1, 3).astype(float), triangles.reshape(-1, 5))
