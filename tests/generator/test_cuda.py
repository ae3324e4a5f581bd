"""What can be checked of the GPU path without a GPU, and the choice of device."""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from support.shapes import ball
from xrayfeed.generator import devices
from xrayfeed.generator.ct.records import SLICE
from xrayfeed.generator.fdk.cpu import CpuFdk
from xrayfeed.generator.fdk.voxels import GRID
from xrayfeed.generator.kernels.cpu import CpuRadiographs
from xrayfeed.generator.kernels.photons import BEAM
from xrayfeed.generator.models.model import Texture
from xrayfeed.generator.scans.geometry import Geometry
from xrayfeed.generator.scans.hardening import Linearisation
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import DeviceError, InputError

needs_compiler = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="the cuda extra is not installed"
)

STAND_INS = """
import contextlib, pickle, sys, types
import numpy as np, scipy.fft
from numba import cuda
from xrayfeed.protocol import load_recipe

# The simulator's arrays are NumPy's, so NumPy and SciPy stand in for CuPy.
nothing = lambda _: contextlib.nullcontext()
streams = types.SimpleNamespace(Device=nothing, Stream=types.SimpleNamespace(from_external=nothing))
cupy = sys.modules["cupy"] = types.ModuleType("cupy")
cupy.__getattr__, cupy.cuda = np.__getattribute__, streams
cupy.empty = lambda shape, dtype: np.full(shape, np.nan, dtype)
for name in "cupyx", "cupyx.scipy", "cupyx.scipy.fft":
    sys.modules[name] = types.SimpleNamespace(scipy=scipy, fft=scipy.fft)
cuda.as_cuda_array = lambda array, sync: array
"""

SIMULATE_FDK = """
from xrayfeed.generator.fdk import gpu

# Room for nine slices, so that the volume is made in two slabs.
streams.runtime = types.SimpleNamespace(memGetInfo=lambda: (2 * 9 * 4 * 12 * 12, 0))
cupy.asnumpy = lambda array, out: np.copyto(out, array)
gpu._BLOCK, gpu._MOST_VIEWS = (8, 2), 4
with open("given.pickle", "rb") as file:
    geometry, images, linearise = pickle.load(file)
np.savez("made.npz", volume=gpu.GpuFdk(geometry, 0).reconstruct(images, linearise))
"""

SIMULATE_TUPLES = """
from xrayfeed.generator.ct import gpu
from xrayfeed.generator.kernels import gpu as radiographs
from xrayfeed.generator.kernels.gpu import GpuRadiographs

# Small teams and tiles: each thread is a Python one, and rows then span several tiles.
gpu._TEAM, gpu._TILE, gpu._WORK_SHAPE, gpu._BLOCK_ROWS = 4, 16, (gpu._WORK_SHAPE[0], 16), 2
GpuRadiographs.lanes, GpuRadiographs.most_values = 3, 400
radiographs._BLOCK = radiographs._TRACING_BLOCK = 4, 2
with open("given.pickle", "rb") as file:
    recipe, constants, drawn = pickle.load(file)
kind = gpu.GpuTomograms if hasattr(recipe, "phantom") else GpuRadiographs
renderer = kind(recipe, 0, *constants)
# Buffers are made, outgrown and then used in part.
batches = [renderer.render([array[s] for array in drawn]) for s in np.s_[:1, 1:4, 4:]]
np.savez("made.npz", **{name: np.concatenate([b[name] for b in batches]) for name in batches[0]})
"""


def array_type(dtype, ndim):
    return numba.typeof(np.zeros((2,) * ndim, dtype))


def radiograph_signatures():
    """From what the steps are given on the CPU, with everything switched on."""
    from xrayfeed.generator.kernels import gpu

    found, tallies = {}, array_type("i8", 2)

    class Recorder(CpuRadiographs):
        def _each(self, step, grid, given):
            found[gpu.KERNELS[step]] = numba.typeof(given), numba.typeof(grid)

        def _trace(self, given, count):
            found[gpu.trace_kernel] = numba.typeof(given), tallies, numba.int64
            return np.zeros((count, 1, 1), np.int64)

        def _expose(self, given, _):
            found[gpu.expose_kernel] = numba.typeof(given), tallies

    source = TupleSource(load_recipe("conveyor", {"object.models.binning": 3}), "cpu")
    sampler = source.sampler
    Recorder(source.recipe, sampler.library.voxels, sampler.mu_per_mm, 1).render(
        sampler.sample(0, 0, 2)
    )
    assert len(found) == len(gpu.KERNELS) + 2
    return found


def signatures():
    from xrayfeed.generator.ct import gpu as ct
    from xrayfeed.generator.fdk import gpu as fdk

    def floats(*dimensions):
        return [array_type("f4", ndim) for ndim in dimensions]

    def together(*members):
        return numba.types.Tuple(members)

    beams, tallies = array_type(BEAM, 2), array_type("i8", 2)
    slices, edges = array_type(SLICE, 1), (array_type("u4", 3), *floats(3))
    projected = together(slices, beams, *edges), together(*floats(4, 4)), numba.typeof((0, 0))
    labelled, outputs = together(slices, *floats(4), *edges), together(*floats(4, 4, 1, 1, 1))
    return radiograph_signatures() | {
        fdk.add_kernel: (array_type(GRID, 1), *floats(3, 2, 3)),
        ct.transmit_kernel: (*floats(2), *projected, *floats(5)),
        ct.read_kernel: (slices, beams, *floats(5, 4), tallies),
        ct.pack_kernel: floats(4, 5),
        ct.gather_kernel: (slices, *floats(5, 2, 5)),
        ct.finish_kernel: (labelled, *floats(5), tallies, outputs, numba.int64),
    }


@needs_compiler
@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_kernels_compile_to_ptx_in_single_precision(monkeypatch, capability):
    from numba import cuda
    from numba.cuda import dispatcher

    card = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(dispatcher, "get_current_device", lambda: card)
    for kernel, signature in signatures().items():
        ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(signature), fastmath=True, cc=capability)
        assert ".entry" in ptx
        assert not re.findall(r"\.f64|\.local|\bcall\b", ptx), kernel


def simulated(folder, script, *given):
    (folder / "given.pickle").write_bytes(pickle.dumps(given))
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-W", "ignore", "-c", STAND_INS + script]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return np.load(folder / "made.npz")


@needs_compiler
def test_the_simulated_gpu_reconstructs_what_the_cpu_does(tmp_path):
    geometry = Geometry(40, 70, 1, 11, 12, np.arange(7) * 50.0, 0.4, 2, 1.5, -1)
    images = np.random.default_rng(0).random((7, 11, 12), np.float32)
    linearise = Linearisation(1, 0.1, 0.2)
    expected = CpuFdk(geometry).reconstruct(images, linearise)
    made = simulated(tmp_path, SIMULATE_FDK, geometry, images, linearise)["volume"]
    assert expected.std() > 0.05 and np.allclose(made, expected, atol=1e-4)


def assert_simulated_like_cpu(folder, source, *constants, atol):
    drawn = tuple(source.sampler.sample(0, 0, 5))
    made = simulated(folder, SIMULATE_TUPLES, source.recipe, constants, drawn)
    expected = source.generate(0, 0, 5)
    assert set(made) == set(expected)
    for name, array in expected.items():
        assert array.any() or name == "starved_fraction"
        assert np.allclose(made[name], array, rtol=1e-3, atol=atol), name


SPECTRA = [{"kvp": 100, "filters_mm": {"Al": 1}}, {"lines": [[80, 1], [200, 1]]}]
SINGLE_ENERGY = {
    "labels": ["label", "mask", "thickness_mm", "defect_fraction"],
    "noise": {"open_beam_count": 1e5, "full_scale_count": 9e4, "blur_pixels": 0.6},
}
TWO_SPECTRA = {
    "labels": [],
    "spectra": SPECTRA,
    "object.materials": {"a": "water", "b": "Al", "c": "air"},
    "detector.open_beam_share": 1.1,
}
FACTORY = TWO_SPECTRA | {
    "labels": ["label", "mask", "instances", "boxes", "visibility", "size_mm"],
    "min_visibility": 1,
    "spectra": SPECTRA[:1],
    "detector.back": {"filters_mm": {"Cu": 0.2}},
    "belt": {"speed_mm_s": 10, "line_rate_hz": 1, "products": [1, 2]},
    "belt.packaging": {"shape": "can", "material": "Al"},
    "contaminants": {"counts": [1], "kinds": [{"shape": "shard", "material": "Fe", "size_mm": 2}]},
    "realism": {"focal_spot_mm": 4, "motion_blur_mm": 8, "scatter_fraction": 0.1},
    "realism.gain_error": 0.01,
    "realism.scatter_width_mm": [30, 50],
}


@needs_compiler
@pytest.mark.parametrize("beam", [SINGLE_ENERGY, TWO_SPECTRA, FACTORY])
def test_the_simulated_gpu_makes_the_cpus_radiographs(recipe_of, tmp_path, beam):
    shape = (32,) * 3
    volume = ball(shape, 1, 15) + ball(shape, 1, 3, (8, 0, 0)) + 2 * ball(shape, 1, 6, (-5, 0, 0))
    fractions = [{"fraction": [0.002, 0.02]}, {"fraction": [0.02, 0.06]}]
    changes = {
        "foreign_objects": {"material": "b", "host": "a", "counts": [0, 1]},
        "region_removal": {"material": "c", "host": "a", "classes": fractions},
        "deformation": {"elastic_mm": 2, "rotation_deg": [-90, 90], "scale": [0.8, 1.2]},
        "scanner.rows": 9,
        "scanner.columns": 11,
        "scanner.pixel_mm": 7,
        "scanner.rays_per_side": 2,
    }
    levels = np.random.default_rng(0).integers(-100, 100, shape, np.int8)
    measured = {"texture": Texture(levels, 1e-4), "hardening": ((0.4, 0.5), (0.6, 1.5))}
    source = TupleSource(recipe_of(volume, 1, changes | beam, **measured), "cpu")
    constants = source.sampler.library.voxels, source.sampler.mu_per_mm
    assert_simulated_like_cpu(tmp_path, source, *constants, atol=1e-4)


@needs_compiler
@pytest.mark.parametrize(("views", "labels", "spectra"), [(8, ["fractions"], 2), (5, [], 1)])
def test_the_simulated_gpu_makes_the_cpus_tomograms(tmp_path, views, labels, spectra):
    scanner = {"views": views, "columns": 37, "pixel_mm": 6, "magnification": [2, 6]}
    changes = {
        "labels": labels,
        "spectra": SPECTRA[:spectra],
        "phantom": {"materials": ["Mg", "Al"], "points": 5, "air_channel": True, "pores": 1},
        "detector.open_beam_share": 1.01,
        "scanner": scanner | {"scatter_fraction": [0, 0.1], "shift_pixels": [0, 0.5]},
        "reconstruction.pixels": 9,
    }
    source = TupleSource(load_recipe("mg-al", changes), "cpu")
    # The CPU pads its shorter rows less, which the filter's box feels slightly.
    assert_simulated_like_cpu(tmp_path, source, source.sampler.mu_per_mm, atol=1e-4)


@pytest.mark.parametrize("preset", ["demo", "conveyor", "casting", "mg-al", "nordic-gold"])
def test_a_real_gpu_makes_what_the_cpu_makes(gpu, preset):
    expected, made = (TupleSource(preset, device).generate(0, 0, 19) for device in ("cpu", gpu))
    for name, array in expected.items():
        difference = made[name].astype(float) - array
        assert np.linalg.norm(difference) <= 2e-3 * np.linalg.norm(array.astype(float)), name


class Driver:
    def __init__(self, result, gpus):
        self.result, self.gpus = result, gpus

    def cuInit(self, _):
        return self.result

    def cuDeviceGetCount(self, count):
        count._obj.value = self.gpus
        return 0

    def cuGetErrorString(self, _, text):
        text._obj.value = b"driver mismatch"


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delenv("XRAYFEED_DEVICE", raising=False)

    def install(result=0, gpus=0, extra=True):
        monkeypatch.setattr(devices.ctypes, "CDLL", lambda _: Driver(result, gpus))
        monkeypatch.setattr(devices.importlib.util, "find_spec", lambda _: extra or None)

    return install


def test_every_gpu_is_taken_unless_one_is_named(driver, monkeypatch):
    driver(gpus=2)
    assert devices.choose_devices() == ["cuda:0", "cuda:1"]
    assert devices.choose_devices("CUDA:1") == ["cuda:1"]
    monkeypatch.setenv("XRAYFEED_DEVICE", "cpu")
    assert devices.choose_devices() == ["cpu"]
    driver(result=100)
    monkeypatch.delenv("XRAYFEED_DEVICE")
    assert devices.choose_devices() == ["cpu"]


@pytest.mark.parametrize(
    ("state", "wanted", "message"),
    [
        ({"result": 803}, "auto", r"803 \(driver mismatch\).*XRAYFEED_DEVICE=cpu"),
        ({"gpus": 1, "extra": False}, "auto", r"xrayfeed\[cuda\]"),
        ({"gpus": 1}, "cuda:1", "1 NVIDIA GPUs are visible"),
        ({"result": 100}, "cuda", "0 NVIDIA GPUs are visible"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error(driver, state, wanted, message):
    driver(**state)
    with pytest.raises(DeviceError, match=message):
        devices.choose_devices(wanted)


def test_an_unknown_device_is_named():
    with pytest.raises(InputError, match="cuda:0,2; got tpu"):
        devices.choose_devices("tpu")
