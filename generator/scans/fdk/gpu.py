"""Launches FDK on CUDA, with CuPy for the filter."""

import cupy
import cupyx.scipy.fft
import numpy as np

from xrayfeed.generator.compute.cuda import DeviceArray, cuda, kernel, launch, stream_of
from xrayfeed.generator.compute.jit import f32, u32, u64
from xrayfeed.generator.scans.fdk.pipeline import Arrays, Fdk, Linearise
from xrayfeed.generator.scans.fdk.voxels import point_of, rows_of, voxel_value
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.tomograms.backprojection import LANES, sight, split
from xrayfeed.protocol.layout import Array

# A warp covers 16 x 2 voxels, whose columns in any view lie close together.
_BLOCK = 16, 8
# So many filtered views stay in the second cache, and are worth a pass over the volume.
_CHUNK_BYTES, _MOST_VIEWS = 2**25, 128


@kernel
def add_kernel(grids: Array, views: Array, directions: Array, volume: Array) -> None:
    """A thread works out each view's geometry once, for eight voxels above each other."""
    x = u32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    y, z = u32(cuda.blockIdx.y * cuda.blockDim.y + cuda.threadIdx.y), cuda.blockIdx.z * LANES
    grid = grids[0]
    point, last_row = point_of(grid, y, x), grid["last_row"]
    if max(x, y) >= volume.shape[1] or not point.seen:
        return
    columns = grid["columns"]
    a = b = c = d = e = f = g = h = f32(0)
    for number in range(len(views)):
        column, nearness = sight(point, directions, number)
        view, hit, rows = (
            views[u64(number)],
            split(column, nearness),
            rows_of(grid, column, nearness),
        )
        a += voxel_value(view, columns, hit, last_row, rows, z)
        b += voxel_value(view, columns, hit, last_row, rows, z + 1)
        c += voxel_value(view, columns, hit, last_row, rows, z + 2)
        d += voxel_value(view, columns, hit, last_row, rows, z + 3)
        e += voxel_value(view, columns, hit, last_row, rows, z + 4)
        f += voxel_value(view, columns, hit, last_row, rows, z + 5)
        g += voxel_value(view, columns, hit, last_row, rows, z + 6)
        h += voxel_value(view, columns, hit, last_row, rows, z + 7)
    for above, total in enumerate((a, b, c, d, e, f, g, h)):
        if z + above < len(volume):
            volume[u64(z + above), y, x] += total


class GpuFdk(Fdk):
    """All of its work is on the default stream, which CuPy and Numba share."""

    on = Arrays(cupy, cupyx.scipy.fft)

    def __init__(self, geometry: Geometry, index: int) -> None:
        self._index = index
        with cupy.cuda.Device(index):
            super().__init__(geometry)
        per_view = 4 * geometry.rows * geometry.columns
        self.views_at_once = min(max(_CHUNK_BYTES // per_view, 16), _MOST_VIEWS)

    def reconstruct(self, images: Array, linearise: Linearise | None = None) -> Array:
        with cuda.gpus[self._index], cupy.cuda.Device(self._index):
            return super().reconstruct(images, linearise)

    def _slab_slices(self, volume: Array) -> int:
        free_bytes = cupy.cuda.runtime.memGetInfo()[0]
        return max(int(free_bytes // 2 // volume[0].nbytes), 1)

    def _open(self, slab: Array) -> Array:
        target: Array = cupy.zeros(slab.shape, np.float32)
        return target

    def _add(self, grids: Array, filtered: Array, directions: Array, target: Array) -> None:
        views = cupy.ascontiguousarray(filtered.swapaxes(0, 1))
        arrays = views.reshape(len(views), 1, -1), cupy.asarray(directions), target
        blocks = [
            -(-side // size)
            for side, size in zip(target.shape[::-1], (*_BLOCK, LANES), strict=True)
        ]
        grid_bytes = cupy.asarray(grids.view(np.uint8))
        records = DeviceArray(DeviceArray.of(grid_bytes).address, grids.shape, grids.dtype)
        there = map(DeviceArray.of, arrays)
        launch(add_kernel, blocks, _BLOCK, stream_of(self._index, 0), records, *there)

    def _close(self, target: Array, slab: Array) -> None:
        cupy.asnumpy(target, out=slab)
