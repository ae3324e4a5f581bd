"""Checks of an installation."""

import importlib.util
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from xrayfeed.generator import self_test
from xrayfeed.generator.compute.cache import cache_folder
from xrayfeed.generator.compute.devices import choose_devices, describe, gpu_index
from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.models.model import Material, ObjectModel
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.service.pool import Pool
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.versions import GPU_LIBRARIES, versions
from xrayfeed.protocol.layout import empty_batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import load_recipe
from xrayfeed.protocol.support.progress import tracked
from xrayfeed.protocol.wire.client import Client

_LIBRARIES = "xrayfeed", "numpy", "numba", "xraylib", "spekpy", "pyzmq", "torch", "ray", "timm"
_CUBE_MM, _CUBE_MU_PER_MM = 16.0, 0.05


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` found.

    Attributes:
        ok: whether all checks passed.
        checks: each has a `name`, `ok` and a `detail`.
    """

    ok: bool
    checks: list[Check]


def doctor() -> Diagnosis:
    """Check the libraries, the GPU driver, the kernels and the wire."""
    checks: dict[str, Callable[[], str]] = {
        "libraries": _libraries,
        "kernel cache": _cache,
        "devices": _devices,
        "GPU against CPU": _self_test,
        "kernels and wire": _kernels,
        "tomograms": _tomograms,
        "training": _training,
    }
    results = []
    for name, check in tracked(checks.items(), len(checks), "Checking"):
        try:
            results.append(Check(name, True, check()))
        except Exception as error:
            results.append(Check(name, False, str(error) or repr(error)))
    return Diagnosis(all(result.ok for result in results), results)


def _libraries() -> str:
    return f"Python {platform.python_version()}, {versions(*_LIBRARIES, *GPU_LIBRARIES)}"


def _cache() -> str:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        if any(cache_folder().glob("kernels-*")):
            return f"{cache_folder()}, read-only: what it lacks is made again at every start"
        raise OSError(f"{error}; set XRAYFEED_CACHE to a folder that you can write to") from None
    return str(cache_folder())


def _devices() -> str:
    return ", ".join(describe(device, core_count()) for device in choose_devices())


def _self_test() -> str:
    """What a GPU must pass before it feeds a trainer, for both kinds of recipe."""
    found = [
        f"{device} makes the CPU's {kind} within "
        f"{self_test.run(load_recipe(preset), gpu_index(device)):.0e}"
        for device in choose_devices()
        for kind, preset in (("radiographs", "demo"), ("tomograms", "demo-ct"))
        if device != "cpu"
    ]
    return ", ".join(found) or "no GPU is in use"


def _kernels() -> str:
    """Have a worker on each device project a cube, whose chord is known."""
    materials = (Material("cube", _CUBE_MU_PER_MM),)
    cube = ObjectModel(np.ones((8, 8, 8), np.uint8), (_CUBE_MM / 8,) * 3, materials)
    scanner = {"source_object_mm": 200, "source_detector_mm": 400, "angle_deg": 30}
    pixel = {"rows": 1, "columns": 1, "pixel_mm": 0.1}
    job = Job.load({"object": {"models": [cube]}, "scanner": scanner | pixel})
    expected_mm, chords = _CUBE_MM / np.cos(np.radians(30)), []
    for device in choose_devices():
        with Pool(1, [device]) as pool:
            client = Client(job, 0, [pool.endpoint])
            [(_, batch)] = client.fetch([(0, 1)], partial(empty_batch, job.recipe))
        chord_mm = batch["image"].item() / _CUBE_MU_PER_MM
        chords.append(f"{device} finds {chord_mm:.2f} mm for a chord of {expected_mm:.2f} mm")
        if not np.isclose(chord_mm, expected_mm, rtol=1e-3):
            raise ArithmeticError(f"{chords[-1]}; delete the kernel cache, and try again")
    return ", ".join(chords)


def _tomograms() -> str:
    """Reconstruct a disc on each device, which on a GPU also tries CuPy and cuFFT."""
    disc = {"phantom.outlines": ["round"], "phantom.volume_fractions": [0, 1]}
    recipe = load_recipe("demo-ct", disc | {"spectra": [{"lines": [[100, 1]]}]})
    expected, found = resolve("Al").mu_per_mm(100).item(), []
    for device in choose_devices():
        mu_per_mm = TupleSource(recipe, device).generate(0, 0, 1)["image"][..., 24:40, 24:40].mean()
        found.append(f"{device} finds {mu_per_mm:.4f} per mm for aluminium's {expected:.4f}")
        if not abs(mu_per_mm / expected - 1) < 0.005:
            raise ArithmeticError(f"{found[-1]}; delete the kernel cache, and try again")
    return ", ".join(found)


def _training() -> str:
    if importlib.util.find_spec("torch") is None:
        return "not installed; `pip install 'xrayfeed[train]'` adds it"
    from xrayfeed.trainer.data.sources import training_device

    importlib.import_module("xrayfeed.trainer.training.run")
    return f"runs on {training_device('auto')}"
