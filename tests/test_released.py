"""What users stored with a released version opens whole, and answers as it did."""

import json
import shutil

import numpy as np
import pytest
import torch

from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scans.reading.settings import read_settings
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.checkpoints import load_checkpoint, read_header


@pytest.fixture(params=["a72c0e2"])
def released(request, real_data, tmp_path):
    if not (folder := real_data.parent / "released" / request.param).is_dir():
        pytest.skip(f"there is no {folder}")
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for inner in (tmp_path, *tmp_path.rglob("*/")):
        inner.chmod(0o755)
    return tmp_path


def test_a_model_its_recipe_a_stream_state_and_a_geometry_open(released):
    model, expected = ObjectModel.load(released / "ball.npz"), np.load(released / "expected.npz")
    assert model.texture is not None and model.hardening and len(model.materials) == 3
    stream = TupleStream(released / "ball.toml", 4, seed=3, workers=0)
    batch = next(iter(stream))
    assert np.array_equal(batch["label"], expected["label"])
    assert np.abs(batch["image"].numpy() - expected["image"]).mean() < 1e-3
    stream = TupleStream(released / "ball.toml", 4, seed=3, workers=0)
    stream.load_state_dict(json.loads((released / "stream-state.json").read_text()))
    assert next(iter(stream))["index"].tolist() == [4, 5, 6, 7]
    assert read_settings(released, None, {})[0].source_detector_mm == 200


@torch.inference_mode()
def test_networks_answer_as_they_did(released):
    expected = {name: torch.from_numpy(a) for name, a in np.load(released / "expected.npz").items()}
    classifier, decomposer = (
        load_checkpoint(released / n).network for n in ("classify", "decompose")
    )
    assert torch.allclose(classifier(expected["image"]), expected["logits"], atol=1e-4)
    tomograms = expected["tomogram"].reshape(-1, *expected["tomogram"].shape[-3:])
    assert torch.allclose(
        decomposer.decide(decomposer(tomograms)), expected["fractions"], atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classify", "decompose"])
def test_a_run_exports_and_resumes(run, released, name):
    assert run("export", name)["largest_difference"] < 1e-3
    steps = read_header(released / name / "last.safetensors").step + 1
    assert run("train", name, "--resume", "--steps", steps, "--workers", 0)["steps"] == steps


@pytest.mark.slow
def test_an_export_goes_on(run, released):
    kept = (released / "export" / "images" / "000000001.png").read_bytes()
    made = run("export", "export/recipe.toml", "-o", "export", "--format", "coco", "--tuples", 3)
    assert made["written"] == 1
    assert (released / "export" / "images" / "000000001.png").read_bytes() == kept
