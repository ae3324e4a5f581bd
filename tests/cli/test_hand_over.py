"""From a recipe to a report, a POD curve and an ONNX file, through the commands."""

import base64
import csv
import html
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.processes import XRAYFEED
from support.scans import BALLS, GIVEN, counts, depths, rig, write_series

RECIPE = """
description = "<script>alert(1)</script>"
object = { models = [{ builtin = "fillet", binning = 6 }], kev = 50 }
belt = { speed_mm_s = 400, line_rate_hz = 100 }
noise = { open_beam_count = 2e4 }
contaminants.kinds = [{ name = "=$a$", shape = "sphere", material = "steel", size_mm = [1.5, 4] }]

[scanner]
source_object_mm = 600
source_detector_mm = 640
rows = 36
columns = 36
pixel_mm = 4

[training]
task = "segment"
network = "compact"
steps = 250
batch_size = 16
learning_rate = 0.01
validation_tuples = 64
"""


@pytest.mark.slow
def test_a_run_gives_a_report_a_curve_and_an_onnx_file(run, tmp_path):
    (tmp_path / "line.toml").write_text(RECIPE)
    trained = run("train", "line.toml", "-o", "run", "--workers", 0)
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert f"IoU {trained['iou']:.3f}" in page and "<script" not in page and "&lt;script" in page
    sources = re.findall('src="(.*?)"', page)
    assert len(sources) == 2 + 2 * 6 and "://" not in page
    for source in sources:
        Image.open(
            io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,")))
        ).load()
    again = shlex.split(html.unescape(re.search("<code>xrayfeed (.*?)</code>", page)[1]))
    subprocess.run([XRAYFEED, *again], cwd=tmp_path / "run", check=True)
    assert (tmp_path / "run" / "case-1.png").exists()

    found = run("pod", "run", "--size-mm", "0.3,6", "--dose", "0.03,1", "--false-alarm-rate", 0.05)
    dim, bright = found["curves"]
    assert bright["a50_mm"] < bright["a90_mm"] < bright["a90_95_mm"] < 3
    assert dim["a50_mm"] > 1.3 * bright["a50_mm"] and bright["false_alarm_rate"] == 0.05
    assert bright["found_above"] > 0.95 * bright["trials_above"] > 100
    with (tmp_path / "run" / "pod" / "trials.csv").open() as file:
        tried = list(csv.DictReader(file))
    assert len(tried) == dim["trials"] + bright["trials"] and tried[0]["kind"] == "'=$a$"
    assert Image.open(tmp_path / "run" / "pod" / "pod.png").width > 500
    assert "--force" in run("pod", "run", "-o", "run/pod", fails=True)
    assert "has a kvp" in run("pod", "run", "--kvp", 60, fails=True)

    exported = run("export", "run")
    assert exported["largest_difference"] < 1e-4
    assert exported["outputs"]["probabilities"] == ["batch", 1, 36, 36]
    assert "--force" in run("export", "run", fails=True)


@pytest.mark.slow
def test_the_papers_experiments_take_folders_of_scans(tmp_path):
    body, stones = BALLS[0], [BALLS[1], ((-6, -8, -4), 4, 0.05)]
    for part in ("train", "test"):
        (folder := tmp_path / part).mkdir()
        (folder / "labels.csv").write_text("file,label\n2,2\n0,0\n1,1\n")
        for label in range(3):
            views = depths(rig(np.arange(60) * 6.0), balls=[body, *stones[:label]])
            scan = write_series(folder / str(label), counts(views, seed=len(part)))
            (scan / "scan.toml").write_text("".join(f"{k} = {v}\n" for k, v in GIVEN.items()))
    script = Path(__file__).parents[2] / "scripts" / "foreign_objects.py"
    options = "clay --train train --test test --small --steps 120 --seeds 1 --views 30 --volumes 6"
    subprocess.run(
        [sys.executable, script, *options.split(), "-o", "out"], cwd=tmp_path, check=True
    )
    result = json.loads((tmp_path / "out" / "results.json").read_text())
    scores = {row["strategy"]: row["accuracies"][0] for row in result["rows"]}
    assert "real scans" in result["title"] and len(scores) == 6
    assert min(scores[name] for name in ("scanned views", "noisy projections")) > 0.8
    assert Image.open(tmp_path / "out" / "accuracy.png").width > 500
