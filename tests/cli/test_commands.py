"""The commands, run as a user runs them."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from support.processes import XRAYFEED
from xrayfeed.generator.service.timing import enough
from xrayfeed.protocol import load_recipe

QUICK = ["--network", "test_resnet", "--set", "training.validation_tuples=32"]


def outlined_pixels(path):
    return (np.array(Image.open(path)) == (255, 90, 40)).all(axis=-1).sum()


def test_a_printed_preset_is_that_recipe(run, tmp_path):
    assert {"demo", "clay", "avocado"} < set(run("recipes")["presets"])
    (tmp_path / "mine.toml").write_bytes(subprocess.check_output([XRAYFEED, "recipes", "avocado"]))
    assert load_recipe(tmp_path / "mine.toml") == load_recipe("avocado")


def test_preview_draws_labels_reports_limits_and_overwrites_nothing(run, tmp_path):
    result = run("preview", "demo", "-o", "p.png")
    assert sorted(result["labels"]) == [0] * 4 + [1] * 4 + [2] * 4 and result["cut_off"] < 0.2
    assert outlined_pixels(tmp_path / "p.png") > 1000
    before = (tmp_path / "p.png").read_bytes()
    assert "--force" in run("preview", "demo", "-o", "p.png", "--seed", 1, fails=True)
    assert (tmp_path / "p.png").read_bytes() == before
    changes = ["--set", "scanner.columns=16", "--set", "noise.open_beam_count = 100"]
    result = run("preview", "demo", "-o", "p.png", "--force", *changes)
    assert result["cut_off"] == 1 and result["starved_fraction"] > 0.1


def test_train_says_how_often_the_object_is_cut_off(run):
    narrow = "--set", "scanner.columns=16", "--workers", 0
    assert run("train", "demo", "--steps", 2, *QUICK, *narrow)["cut_off"] == 1


@pytest.mark.slow
def test_bench_sweeps_names_the_limit_and_recommends(run, tmp_path):
    result = run("bench", "demo", "--seconds", 0.3, "--device", "cpu", "-o", "curve.png")
    runs = {each["workers"]: each for each in result["runs"]}
    assert list(runs)[:3] == [0, 1, 2]
    assert result["tuples_per_s"] == max(each["tuples_per_s"] for each in runs.values()) > 0
    assert result["device"].startswith("cpu") and result["recommended_workers"] in set(runs) - {0}
    assert set(runs[0]["stage_us_per_tuple"]) == {"sample scenes", "render"}
    assert runs[0]["limited_by"] == runs[1]["limited_by"] == "render"
    assert Image.open(tmp_path / "curve.png").size == (840, 480)


def test_the_fewest_workers_that_are_about_as_fast_are_recommended():
    rates = {0: 500, 1: 100, 2: 180, 4: 290, 8: 300, 16: 250}
    assert enough([{"workers": n, "tuples_per_s": r} for n, r in rates.items()])["workers"] == 4


def test_doctor_passes_here_and_fails_for_a_gpu_that_is_not_there(run, monkeypatch):
    assert run("doctor")["ok"]
    monkeypatch.setenv("XRAYFEED_DEVICE", "cuda:99")
    ran = subprocess.run([XRAYFEED, "doctor"], capture_output=True, text=True)
    assert ran.returncode == 1 and re.search("FAILED +devices +cuda:99 was asked for", ran.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["preview", "demo", "--set", "scanner.rows=-1"], "scanner.rows = -1"),
        (["preview", "demo", "--set", "rows"], "KEY=VALUE"),
        (["train", "nothing.toml"], "no preset or recipe file nothing.toml"),
        (["serve", "--host", "0.0.0.0"], "--trusted-network"),
        (["serve", "--ray", "auto"], "--trusted-network"),
        (["serve", "--host", "0.0.0.0", "--key", "no.key"], "there is no key file"),
        (["train", "demo", "--allow-changes"], "is for --resume"),
        (["train", "runs/typo", "--resume"], "no run with a last.safetensors"),
        (["evaluate", "."], "there is no checkpoint"),
        (["model", "no.tif", "-o", "m.npz"], "there is no file or folder no.tif"),
        (["model", "no.tif", "-o", "m.npz", "--voxel-mm", "0,2"], "one size, as in 0.2"),
        (["model", "part.STL", "-o", "m.npz"], "a mesh needs no model"),
        (
            [
                "preview",
                "clay",
                "--set=scanner.rows=8192",
                "--set=scanner.columns=8192",
                "--count=33",
            ],
            "batch size must be from 1 to",
        ),
        (["bench", "demo", "--workers", "many"], "whole numbers"),
    ],
)
def test_bad_input_gets_a_short_error_and_writes_nothing(run, tmp_path, arguments, message):
    assert message in run(*arguments, fails=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_generating_needs_no_torch_and_training_says_how_to_get_it(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from xrayfeed.cli.main import main; main()"

    def call(*arguments):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert call("preview", "demo").returncode == 0
    assert call("bench", "demo", "--workers", "1", "--seconds", "0.1").returncode == 0
    assert "pip install 'xrayfeed[train]'" in call("train", "demo").stderr
    script = script.replace("cli.main import main", "trainer import TupleStream")
    assert "pip install 'xrayfeed[train]'" in call().stderr.splitlines()[-1]


@pytest.mark.slow
def test_cement_goes_from_volume_to_network(run, real_data, tmp_path):
    volume = real_data / "volumes" / "cement_128x128x128.tif"
    assert re.search("--voxel-mm.*--mu-per-mm", run("model", volume, "-o", "c.npz", fails=True))
    made = run(
        "model",
        volume,
        "-o",
        "own/c.npz",
        "--voxel-mm",
        0.1,
        "--mu-per-mm",
        0.06,
        "--defect",
        "void",
    )
    assert made["difference"] < 0.03
    body, grain, void = made["materials"]
    assert grain["mu_per_mm"] > 0.09 and grain["volume_mm3"] < 5
    assert (void["name"], body["mu_per_mm"]) == ("void", pytest.approx(0.06))
    assert sum(each["volume_mm3"] for each in made["materials"]) == pytest.approx(12.8**3)
    assert 0.1 < void["volume_mm3"] / 12.8**3 < 0.2
    assert run("preview", "own/c.toml")["cut_off"] == 0

    small = ["rows=54", "columns=62", "pixel_mm=0.6", "rays_per_side=1"]
    changes = [f"--set=scanner.{each}" for each in small] + ["--set=training.learning_rate=0.01"]
    run("train", "own/c.toml", "-o", "run", "--steps", 150, *QUICK, *changes)
    shutil.rmtree(tmp_path / "own")
    assert run("evaluate", "run", "--tuples", 200)["accuracy"] > 0.8


def test_the_engine_has_two_materials(run, real_data, tmp_path):
    volume = real_data / "volumes" / "engine.nii.gz"
    assert "--voxel-mm" in run("model", volume, "-o", "e.npz", "--mu-per-mm", 0.02, fails=True)
    made = run("model", volume, "-o", "e.npz", "--voxel-mm", "1x0.8x0.8", "--mu-per-mm", 0.02)
    assert made["difference"] < 0.03 and (tmp_path / "e-projections.png").exists()
    block, inserts = made["materials"][:2]
    assert not made["remarks"], "its thin walls, which the volume cuts, are no holder"
    assert inserts["mu_per_mm"] > 1.5 * block["mu_per_mm"]
    assert inserts["volume_mm3"] < 0.1 * block["volume_mm3"]
    assert set(run("preview", "e.toml", "--count", 4)["labels"]) >= {0, 1}
    assert outlined_pixels(tmp_path / "preview.png") > 30
