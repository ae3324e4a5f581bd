"""What `pod` quotes is what `predict` and the ONNX file do."""

import numpy as np
import onnxruntime
import pytest
import tifffile
from scipy import stats

from support.scans import write_series
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.trainer.checkpoints import load_checkpoint

RATE, CLEAN = 0.03, 2000


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "segment", "regress"])
def test_clean_products_are_rejected_at_the_rate_that_was_asked_for(run, tiny, tmp_path, task):
    training = {"task": task, "network": "compact", "steps": 30, "validation_tuples": 32}
    recipe = load_recipe(tiny, {"training": training, "scanner.rays_per_side": 1})
    Job.load(recipe).save(tmp_path / "r.toml")
    run("train", "r.toml", "-o", "run", "--workers", 0)
    quoted = run("pod", "run", "--false-alarm-rate", RATE, "--tuples", 100)
    assert load_checkpoint(tmp_path / "run").network.threshold.value == quoted["threshold"]

    clean = load_recipe(recipe, {"foreign_objects.counts": [0]})
    images = TupleSource(clean).generate(7, 0, CLEAN)["image"]
    tifffile.imwrite(tmp_path / "clean.tif", images[:, 0])
    rows = run("predict", "run", "clean.tif", "--no-overlays")["predictions"]
    rejected = np.array([row["verdict"] == "reject" for row in rows])
    # The threshold has a sampling error of its own, from its clean tuples.
    spread = np.sqrt(RATE * (1 - RATE) * (1 / CLEAN + 1 / quoted["curves"][0]["clean_tuples"]))
    assert rejected.mean() == pytest.approx(RATE, abs=stats.norm.ppf(0.995) * spread)
    for key in {"label", "defects"} & rows[0].keys():
        assert np.array_equal([row[key] > 0 for row in rows], rejected)

    session = onnxruntime.InferenceSession(tmp_path / run("export", "run")["path"])
    assert np.mean(session.run(["reject"], {"image": images})[0] != rejected) < 0.002

    run("train", "r.toml", "-o", "run", "--workers", 0, "--force", "--steps", 1)
    assert load_checkpoint(tmp_path / "run").network.threshold is None
    assert not {"pod", "network.onnx"} & {path.name for path in (tmp_path / "run").iterdir()}


@pytest.mark.slow
def test_onnx_and_predict_mend_the_same_dead_pixels(run, tiny, tmp_path):
    training = {"task": "regress", "network": "compact", "steps": 9, "validation_tuples": 8}
    Job.load(load_recipe(tiny, {"training": training})).save(tmp_path / "r.toml")
    run("train", "r.toml", "-o", "run", "--workers", 0)
    images = TupleSource(tiny).generate(0, 0, 9)["image"]
    gain = np.random.default_rng(0).uniform(3e4, 4e4, images.shape[1:]).astype(np.float32)
    gain[0, 12, 15] = gain[0, :, 9] = gain[0, :3] = 0
    inputs = {"counts": 100 + gain * np.exp(-images), "flat": 100 + gain, "dark": 100 + 0 * gain}
    inputs["counts"][:, 0, 12, 15] = 65535
    write_series(tmp_path / "raw", inputs["counts"][:, 0])
    for name in ("flat", "dark"):
        tifffile.imwrite(tmp_path / "raw" / f"{name}.tif", inputs[name][0])
    expected = [row["defect_fraction"] for row in run("predict", "run", "raw")["predictions"]]
    session = onnxruntime.InferenceSession(tmp_path / run("export", "run", "--counts")["path"])
    assert session.run(None, inputs)[0] == pytest.approx(expected, rel=1e-4) and np.ptp(expected)
