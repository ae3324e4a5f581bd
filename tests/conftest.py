import fcntl
import json
import os
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from support.commands import command
from support.slices import SMALL_TOMOGRAMS
from xrayfeed.generator.compute.devices import gpu_count
from xrayfeed.generator.models.model import Material, ObjectModel
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.loading import parse_recipe

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# An offline GPU machine may lack these, which are large.
LARGE = "spekpy", "SimpleITK", "ray", "astra", "imagecodecs", "hdf5plugin", "torchdata"
LEFT_OUT = [name for name in LARGE if not find_spec(name)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
    # Files with many slow tests go first, so that no process is left alone with one at the end.
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow[item.path])


def skipped_for_a_missing_package(report, path):
    for name in LEFT_OUT if report.failed else ():
        if f"No module named '{name}'" in str(report.longrepr):
            report.outcome, report.longrepr = "skipped", (str(path), 0, f"{name} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipped_for_a_missing_package((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skipped_for_a_missing_package((yield), item.path)


@pytest.fixture(scope="session")
def gpu():
    if not gpu_count():
        pytest.skip("there is no GPU")
    return "cuda:0"


@pytest.fixture(scope="session")
def real_gpu(gpu):
    """For PyTorch and ASTRA, which an emulated one does not serve."""
    import torch

    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return gpu


@pytest.fixture(params=DEVICES)
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(params=DEVICES)
def torch_device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("real_gpu")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in this process, which saves importing PyTorch for each."""

    def call(*arguments, fails=False):
        monkeypatch.chdir(tmp_path)
        code, printed, complaints = command(*arguments, "--json")
        assert bool(code) == fails and "Traceback" not in complaints, complaints
        return complaints if fails else json.loads(printed)

    return call


@pytest.fixture
def real_data():
    folder = os.environ.get("XRAYFEED_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("XRAYFEED_TEST_DATA does not name the folder of real measurements")
    return Path(folder).resolve()


@pytest.fixture
def recipe_of(tmp_path):
    """A noiseless recipe that views a label volume from angle 0, at a magnification of 2.

    Label n is the material `a`, `b`, ... with an attenuation of n / 100 per mm.
    """

    def make(labels, voxel_mm=1.0, changes=None, **measured):
        path = tmp_path / f"model{len(list(tmp_path.iterdir()))}.npz"
        materials = tuple(Material(chr(97 + n), (n + 1) / 100) for n in range(int(labels.max())))
        ObjectModel(labels, tuple(np.broadcast_to(voxel_mm, 3)), materials, **measured).save(path)
        scanner = {"source_object_mm": 200, "source_detector_mm": 400, "angle_deg": 0}
        table = {
            "labels": ["label", "mask", "thickness_mm", "defect_fraction"],
            "object": {"models": [str(path)]},
            "scanner": scanner | {"rows": 65, "columns": 65, "pixel_mm": 2, "rays_per_side": 1},
        }
        return load_recipe(parse_recipe(table, "a test"), changes)

    return make


@pytest.fixture(scope="session")
def tiny():
    """The demo with all labels, at a size that costs next to nothing."""
    size = {"scanner.rows": 24, "scanner.columns": 31, "scanner.pixel_mm": 4.5}
    labels = {"labels": ["label", "mask", "thickness_mm", "defect_fraction"]}
    return load_recipe("demo", size | labels | {"scanner.rays_per_side": 2})


@pytest.fixture(scope="session")
def service():
    with Pool(2, address="tcp://127.0.0.1:0") as pool:
        yield pool


@pytest.fixture(scope="session")
def decomposer(tmp_path_factory):
    """The folder of one run on tomograms, which all test processes share. Leave it unchanged."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "decomposer"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            changes = SMALL_TOMOGRAMS | {"training.steps": 400, "phantom.air_channel": "true"}
            options = [f"--set={key}={value}" for key, value in changes.items()]
            code, _, complaints = command("train", "demo-ct", "-o", folder, "--workers=0", *options)
            assert not code, complaints
    return folder
