"""The commands for materials, spectra and tomograms, run as a user runs them."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe

SMALL = ["--set", "reconstruction.pixels=32", "--set", "training.validation_tuples=32"]


def test_material(run):
    alloy = run("material", "Ti64", "--kev", 100)
    assert alloy["mass_fractions"] == pytest.approx({"Ti": 0.9, "Al": 0.06, "V": 0.04})
    # From NIST's 0.2721, 0.1704 and 0.2877 cm2/g.
    assert alloy["mu_per_mm"] == pytest.approx(0.2666 * alloy["density_g_cm3"] / 10, rel=0.003)
    mixed = run("material", "--part", "Cu:63", "--part", "zinc=37%", "--density-g-cm3", 8.44)
    assert mixed["mu_per_mm"] == pytest.approx(run("material", "brass")["mu_per_mm"])
    assert set(run("material", "CO")["mass_fractions"]) == {"C", "O"}
    assert "1 to 800 keV" in run("material", "Al", "--kev", 1000, fails=True)
    assert any("Nordic gold" in names for names in run("material")["alloys"])


def test_spectrum(run, tmp_path):
    tube = "spectrum", "--kvp", 100, "--anode-angle-deg", 20
    filters = [f"--filter={each}" for each in ("Be:1", "Al:4", "Cu:2", "Cu:3", "air:950")]
    # The beam quality N-100.
    result = run(*tube, *filters, "-o", "s.csv")
    assert result["hvl_cu_mm"] == pytest.approx(1.09, rel=0.04)
    assert result["mean_kev"] == pytest.approx(83, abs=1)
    assert run("spectrum", "s.csv", "-o", "s.png") == pytest.approx(result, rel=1e-3)
    assert np.array(Image.open(tmp_path / "s.png")).std() > 30
    assert "--force" in run(*tube, "-o", "s.csv", fails=True)
    assert "as in Al:4" in run(*tube, "--filter", "Al", fails=True)
    assert "up to 50 kVp" in run(*tube, "--anode", "mo", fails=True)


def test_train_evaluate_and_predict(run, decomposer, tmp_path):
    assert "--baseline is for tomograms" in run("train", "demo", "--baseline", fails=True)
    summary = json.loads((shutil.copytree(decomposer, tmp_path / "r") / "summary.json").read_text())
    score = run("evaluate", "r", "--tuples", 64, "--workers", 0)
    assert score["residual_std"] == pytest.approx(summary["residual_std"], rel=1e-4)
    assert score["figures"] == ["r/evaluation-1/example.png", "r/evaluation-1/histogram.png"]
    assert all(np.array(Image.open(tmp_path / path)).std() > 30 for path in score["figures"])

    phantom = {"phantom.volume_fractions": [0.3, 0.7], "phantom.size_mm": 30}
    batch = TupleSource(load_recipe("demo-ct", phantom)).generate(0, 0, 3)
    volumes = np.pad(10 * batch["image"], [(0, 1), (0, 0), (0, 9), (30, 0)]).swapaxes(0, 1)
    size = {"resolution": (2, 2), "metadata": {"unit": "mm", "spacing": 2, "axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "low.tif", volumes[0], imagej=True, **size)
    np.save(tmp_path / "high.npy", volumes[1].astype(">f8"))
    files = "predict", "r", "low.tif", "high.npy", "-o", "maps"
    assert "--scale" in run(*files, fails=True) and not (tmp_path / "maps").exists()
    found = run(*files, "--scale", 0.1)
    assert found["materials"]["Al"]["by_volume"] == pytest.approx(0.7, abs=0.05)
    assert found["materials"]["Al"]["by_mass"] == pytest.approx(0.784, abs=0.05)
    with tifffile.TiffFile(tmp_path / "maps" / "1-Al.tif") as tiff:
        aluminium, spacing = tiff.asarray(), tiff.imagej_metadata["spacing"]
    assert aluminium.shape == (4, 73, 94) and spacing == 2 and not aluminium[3].any()
    assert np.abs(aluminium[:3, :64, 30:] - batch["fractions"][:, 1]).mean() < 0.08
    assert "--force" in run(*files, "--scale", 0.1, fails=True)

    np.save(tmp_path / "both.npy", (2e5 * batch["image"][0] + 6000).astype(np.uint16))
    files = "predict", "r", "both.npy", "-o", "slice", "--scale", 5e-6
    assert "--offset" in run(*files, fails=True)
    [_, path, *_] = run(*files, "--offset", 6000)["paths"]
    assert np.abs(tifffile.imread(tmp_path / path) - aluminium[0, :64, 30:]).max() < 0.05
    assert "2 channels (100 kVp; 300 kVp)" in run("predict", "r", "low.tif", fails=True)


def test_the_baseline_trains_on_its_fixed_set(run, tmp_path):
    fixed = "--set", "training.fixed_tuples=16"
    summary = run("train", "demo-ct", "-o", "r", "--baseline", "--steps", 20, *SMALL, *fixed)
    assert summary["tuples_trained"] == 160
    assert sum(summary["tuples_by_worker"].values()) == 32 + 16 + 32
    training = load_recipe(tmp_path / "r" / "recipe.toml").training
    assert (training.network, training.learning_rate) == ("paper_unet", 1e-4)


def test_preview_shows_each_channel_and_fraction(run, tmp_path):
    assert run("preview", "demo-ct", "--count", 1, "--set", "labels=[]")["starved_fraction"] == 0
    sheet = np.array(Image.open(tmp_path / "preview.png").convert("L"), float)
    magnesium, aluminium = sheet[100:150, 614:664], sheet[100:150, 870:920]
    assert magnesium + aluminium == pytest.approx(255, abs=2) and magnesium.std() > 10
