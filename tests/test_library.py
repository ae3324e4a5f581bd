"""What `import xrayfeed` gives, with no command and no recipe file."""

import io
import pickle
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image

import xrayfeed
from support.scans import GIVEN, counts, depths, rig, write_series
from xrayfeed import InputError

ROOT = Path(__file__).parents[1]
SCANNER = {"source_object_mm": 200, "source_detector_mm": 400, "pixel_mm": 3}


def ball_with_a_stone():
    z, y, x = np.indices((32, 32, 32)) - 15.5
    return 0.02 * (x**2 + y**2 + z**2 < 14**2) + 0.06 * ((x - 4) ** 2 + y**2 + z**2 < 3**2)


@pytest.fixture(scope="module")
def model():
    return xrayfeed.build_model(ball_with_a_stone(), voxel_mm=np.float32(0.5), materials=["a", "b"])


def images(recipe):
    return xrayfeed.TupleSource(recipe, "cpu").generate(0, 0, 2)["image"]


def test_importing_and_asking_for_help_load_nothing_large():
    script = """
import contextlib, sys, xrayfeed
from xrayfeed.cli.main import app
with contextlib.suppress(SystemExit):
    app(["--help"])
print({"torch", "numpy", "numba", "pydantic"} & set(sys.modules))
xrayfeed.build_model, xrayfeed.train, xrayfeed.export, xrayfeed.preview, xrayfeed.serve
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).endswith(b"set()\nFalse\n")


def test_a_model_from_an_array_is_that_of_its_file_and_writes_nothing(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [mu for _, mu in model.materials] == pytest.approx([0.02, 0.08], rel=0.03)
    xrayfeed.preview(model.recipe({"scanner.rows": 8}), count=1)
    assert not list(tmp_path.iterdir())
    np.save("volume.npy", ball_with_a_stone())
    xrayfeed.build_model("volume.npy", "part.npz", voxel_mm=0.5, materials=["a", "b"])
    assert np.array_equal(images("part.toml"), images(model.recipe()))
    with pytest.raises(InputError, match=r"part.npz exists.*`force=True`"):
        xrayfeed.build_model("volume.npy", "part.npz", voxel_mm=0.5)


@pytest.mark.parametrize(
    ("volume", "more", "words"),
    [
        (ball_with_a_stone(), {}, "the array: it states no voxel size: give `voxel_mm`"),
        (ball_with_a_stone() > 0, {"voxel_mm": 1}, "`mu_per_mm`"),
        (ball_with_a_stone() * np.nan, {"voxel_mm": 1}, "NaN"),
        (np.zeros(5), {"voxel_mm": 1}, "three axes"),
        (ball_with_a_stone(), {"voxel_mm": (1, 2)}, "one size or three"),
        (ball_with_a_stone(), {"voxel_size": 1}, "unknown argument voxel_size"),
    ],
)
def test_a_wrong_array_is_refused_with_the_way_out(volume, more, words):
    with pytest.raises(InputError, match=words):
        xrayfeed.build_model(volume, **more)


def test_a_recipe_takes_numpy_values_paths_and_models(model, tmp_path):
    model.save(tmp_path / "part.npz")
    plain = {"object": {"models": [str(tmp_path / "part.npz")]}}
    plain |= {"scanner": SCANNER | {"rows": 12, "columns": 16, "angle_deg": [10, 50]}}
    sides = {"rows": np.int64(12), "columns": np.array(16), "angle_deg": np.array([10.0, 50])}
    for source in (model, {"file": model}, tmp_path / "part.npz"):
        given = {"object": {"models": (source,)}, "scanner": SCANNER | sides}
        assert np.array_equal(images(given), images(plain))

    # It keeps its model through changes, pickling, saving, and the trip to a worker.
    recipe = xrayfeed.load_recipe(plain, {"object.models": [model], "scanner.rows": np.int32(6)})
    recipe = xrayfeed.load_recipe(pickle.loads(pickle.dumps(recipe)), {"scanner.rows": 12})
    (tmp_path / "part.npz").unlink()
    xrayfeed.save_recipe(recipe, tmp_path / "kept" / "part.toml")
    with xrayfeed.TupleStream(recipe, np.int64(2), workers=1) as stream:
        sent = next(iter(stream))["image"].numpy()
    assert np.array_equal(sent, images(tmp_path / "kept" / "part.toml"))
    assert np.array_equal(sent, images(stream.recipe))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (5, "a recipe is a preset's name, a TOML file or a dict, got int"),
        ({}, "object is missing"),
        ({"object": {"models": [np.ones((4, 4, 4))]}}, "build_model"),
        ({"object": {"models": ["clay"]}, "scanner": SCANNER | {"rows": np.float64(2.5)}}, "rows"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_way_out(given, words):
    with pytest.raises(InputError, match=words):
        xrayfeed.load_recipe(given)


def test_a_notebook_gets_the_picture_that_the_file_has(tiny, tmp_path):
    shown = xrayfeed.preview(tiny, tmp_path / "sheet.png", count=4, start=7)
    assert shown.batch["index"].tolist() == [7, 8, 9, 10]
    assert shown._repr_png_() == (tmp_path / "sheet.png").read_bytes()
    assert Image.open(io.BytesIO(shown._repr_png_())).width > 700


def test_a_scan_goes_to_a_volume_a_model_and_back(tmp_path):
    scan = write_series(tmp_path / "scan", counts(depths(rig(np.arange(60) * 6.0))))
    assert xrayfeed.inspect(scan, **GIVEN).facts["views"] == 60
    made = xrayfeed.reconstruct(scan, tmp_path / "volume.tif", **GIVEN)
    assert np.array_equal(made.volume, tifffile.imread(tmp_path / "volume.tif"))
    model = xrayfeed.build_model(scan, **GIVEN)
    assert model.voxel_mm == (made.voxel_mm,) * 3
    assert xrayfeed.compare(model, scan, views=6, **GIVEN).relative_l2 < 0.1


def test_a_service_serves_until_its_block_ends(tiny):
    with xrayfeed.serve(1, port=0, device="cpu") as service:
        with xrayfeed.TupleStream(tiny, 2, endpoints=[service.endpoint]) as stream:
            assert np.array_equal(next(iter(stream))["image"], images(tiny))
        assert [w.state for w in xrayfeed.status([service.endpoint]).workers] == ["serving"]
    with pytest.raises(ConnectionRefusedError), socket.socket() as probe:
        probe.connect(("127.0.0.1", int(service.endpoint.rpartition(":")[2])))


def test_messages_name_arguments_in_python_and_options_in_commands(run, tmp_path):
    (tmp_path / "taken.png").touch()
    with pytest.raises(InputError, match="pass `force=True` to"):
        xrayfeed.preview("demo", tmp_path / "taken.png")
    assert "pass --force to" in run("preview", "demo", "-o", "taken.png", fails=True)


@pytest.mark.slow
def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = ROOT / "examples" / "own_network.py"
    assert len(example.read_text().splitlines()) < 30
    made = runpy.run_path(example)
    [curve], [path] = made["limits"].curves, tmp_path.glob("runs/*/network.onnx")
    assert 0.2 < curve.a50_mm < curve.a90_95_mm < 1.5

    def rejected(count):
        changes = {"contaminants.counts": [count], "contaminants.kinds.size_mm": 1.6}
        batch = xrayfeed.TupleSource(xrayfeed.load_recipe(made["recipe"], changes)).generate(
            1, 0, 100
        )
        return (
            onnxruntime.InferenceSession(path).run(["reject"], {"image": batch["image"]})[0].mean()
        )

    assert rejected(0) < 0.06 and rejected(1) > 0.94
