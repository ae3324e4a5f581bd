"""Every kernel compiles for old and new cards. That needs a CUDA extra, and no GPU."""

import re
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from xrayfeed.generator.compute.devices import installed_toolkit
from xrayfeed.generator.physics.photons import BEAM
from xrayfeed.generator.radiographs.kernels.cpu import CpuRadiographs
from xrayfeed.generator.radiographs.kernels.records import FIELD
from xrayfeed.generator.scans.fdk.voxels import GRID
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.tomograms import steps
from xrayfeed.generator.tomograms.records import SLICE, Crossed, Outlines, Outputs, Seen
from xrayfeed.protocol import load_recipe

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not installed_toolkit(), reason="no CUDA extra is installed"),
]
CAPABILITIES = [(6, 1), (7, 0)] if installed_toolkit() == 12 else [(7, 5), (9, 0)]


def array_type(dtype, ndim):
    return numba.typeof(np.zeros((2,) * ndim, dtype))


def radiograph_signatures():
    """From what the steps are given on the CPU, with everything switched on."""
    from xrayfeed.generator.radiographs.kernels import gpu

    found = {}

    class Recorder(CpuRadiographs):
        def _each(self, step, grid, given):
            lines = [numba.int64] * (step is gpu.shade_pixels)
            found[gpu.KERNELS[step]] = numba.typeof(given), numba.typeof(grid), *lines

    for preset, binning in (("conveyor", 3), ("avocado", 8)):
        recipe = load_recipe(preset, {"object.models.binning": binning})
        sampler = TupleSource(recipe, "cpu").sampler
        constants = sampler.constants._replace(fields=np.zeros((2, 1), FIELD))
        Recorder(recipe, constants, 1).render(sampler.sample(0, 0, 2))
    assert len(found) == len(gpu.KERNELS)
    return found


def signatures():
    from xrayfeed.generator.scans.fdk import gpu as fdk
    from xrayfeed.generator.tomograms import gpu as ct

    def floats(*dimensions):
        return [array_type("f4", ndim) for ndim in dimensions]

    def together(*members):
        return numba.types.Tuple(members)

    def named(kind, *members):
        return numba.types.BaseTuple.from_types(members, kind)

    beams, tallies = array_type(BEAM, 2), array_type("i8", 2)
    slices, edges = array_type(SLICE, 1), (array_type("u4", 3), *floats(3))
    crossed, seen = named(Crossed, slices, beams, *edges), named(Seen, *floats(4, 4))
    projected, labelled = (
        (crossed, seen, numba.typeof((0, 0))),
        named(Outlines, slices, *floats(4), *edges),
    )
    outputs = named(Outputs, *floats(4, 4, 2, 1, 1, 1))
    given = {
        steps.project_vertices: (slices, *floats(4, 2, 4, 4)),
        steps.take_shadow: (slices, *floats(5, 4)),
        steps.add_scatter: (slices, *floats(5, 4)),
        steps.apply_response: floats(4, 2),
    }
    return radiograph_signatures() | {
        **{kernel: (together(*given[step]), numba.int64) for step, kernel in ct.KERNELS.items()},
        fdk.add_kernel: (array_type(GRID, 1), *floats(3, 2, 3)),
        ct.transmit_kernel: (*floats(2), *projected, *floats(5)),
        ct.read_kernel: (slices, beams, *floats(5, 4), tallies),
        ct.pack_kernel: floats(4, 5),
        ct.gather_kernel: (slices, *floats(5, 2, 5)),
        ct.finish_kernel: (labelled, *floats(5), tallies, outputs, numba.int64),
    }


@pytest.mark.parametrize("capability", CAPABILITIES, ids=lambda each: "sm_{}{}".format(*each))
def test_kernels_compile_to_machine_code_in_single_precision(monkeypatch, capability):
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda
    from numba.cuda import dispatcher

    card = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: card)
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    for kernel, signature in signatures().items():
        ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(signature), fastmath=True, cc=capability)
        assert not re.findall(r"\.f64|\.local|\bcall\b", ptx), kernel
        machine_code = Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code
        assert re.search(r"\.entry (\w+)", ptx)[1].encode() in bytes(machine_code)
