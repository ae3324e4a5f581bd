"""Pools on a GPU, as far as a trainer."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from support.fetching import reading
from support.processes import serving
from xrayfeed.generator.service.pool import Pool
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.comparison import relative_difference
from xrayfeed.trainer import TupleStream

pytestmark = pytest.mark.small_gpu


@pytest.fixture(scope="module")
def pool(gpu):
    with Pool(2, [gpu], "tcp://127.0.0.1:0") as running:
        yield running


@pytest.mark.parametrize("shared_memory", ["1", "0"])
@pytest.mark.parametrize("kind", ["radiographs", "tomograms"])
def test_tuples_arrive_bit_for_bit(pool, tiny, monkeypatch, kind, shared_memory):
    monkeypatch.setenv("XRAYFEED_SHARED_MEMORY", shared_memory)
    small = {"scanner.views": 40, "reconstruction.pixels": 16}
    recipe = tiny if kind == "radiographs" else load_recipe("demo-ct", small)
    with reading(recipe, [pool.endpoint], 7) as reader:
        reader.read_until(lambda: len(reader.made_by) == 2 and reader.tuples > 100)
    assert all(" on cuda:0" in worker for worker in reader.made_by)


def test_a_stream_with_its_own_pool_leaves_cuda_to_the_users_forks(gpu):
    script = (
        "import ctypes, os; from xrayfeed.trainer import TupleStream\n"
        "stream = TupleStream('demo', 2, workers=1); next(iter(stream))\n"
        "print(*stream.tuples_by_worker)\n"
        "if not os.fork(): os._exit(ctypes.CDLL('libcuda.so.1').cuInit(0))\n"
        "print(os.wait()[1])"
    )
    *worker, fork_status = subprocess.check_output([sys.executable, "-c", script]).split()
    assert b"cuda:0" in worker and fork_status == b"0"


def test_serve_on_a_gpu_feeds_train_from_the_cement_volume(gpu, run, real_data, tmp_path):
    volume = real_data / "volumes" / "cement_128x128x128.tif"
    run("model", volume, "-o", "cement.npz", "--voxel-mm", 0.1, "--mu-per-mm", 0.06)
    recipe = load_recipe(tmp_path / "cement.toml").with_labels("mask", "defect_fraction")
    short = "--steps", 3, "--batch-size", 4, "--set", "training.validation_tuples=4"
    where = "--device", "cuda" if torch.cuda.is_available() else "cpu"
    with serving("--device", "cuda", "--workers", 1) as server:
        summary = run("train", "cement.toml", "--endpoint", server.endpoint, *short, *where)
        served = next(TupleStream(recipe, 8, endpoints=[server.endpoint]).take(0, 8))
    [worker] = summary["tuples_by_worker"]
    assert " on cuda:0" in worker and summary["tuples_trained"] == 12

    in_process = next(iter(TupleStream(recipe, 8, workers=0)))
    assert all(torch.equal(served[name], tensor) for name, tensor in in_process.items())
    on_cpu = TupleSource(recipe, "cpu").generate(0, 0, 8)
    assert set(on_cpu["label"]) == {0, 1} and np.array_equal(served["label"], on_cpu["label"])
    assert np.mean(served["mask"].numpy() != on_cpu["mask"]) < 1e-4
    assert np.allclose(served["defect_fraction"], on_cpu["defect_fraction"], rtol=1e-4)
    assert relative_difference(served["image"].numpy(), on_cpu["image"]) < 1e-4
