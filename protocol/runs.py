"""The names in a run's folder. Commands need them before they import PyTorch."""

from pathlib import Path

BEST, LAST, SUMMARY, RECIPE = "best.safetensors", "last.safetensors", "summary.json", "recipe.toml"
CURVES, PREVIEW, REPORT = "tensorboard", "preview.png", "report.html"
MODELS = "models"
FIGURES = ("example.png", "histogram.png")
POD_FILES = ("pod.png", "pod.csv", "trials.csv")
ONNX, ONNX_FORMAT = "network.onnx", "xrayfeed-onnx"


def folder_of(run: Path) -> Path:
    """A run is named by its folder, or by one of its checkpoints."""
    return run if run.is_dir() else run.parent


def checkpoint_of(run: Path) -> Path:
    return run / BEST if run.is_dir() else run
