"""What the experiments share. They use only the public commands and API."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.loading import to_toml
from xrayfeed.protocol.support.files import write_bytes

_SMALL_KEYS = {
    "scanner": ("views", "columns", "pixel_mm"),
    "reconstruction": ("pixels",),
    "training": ("width", "batch_size", "learning_rate"),
}


def add_common_options(parser: argparse.ArgumentParser, folder: Path) -> None:
    parser.add_argument("-o", "--output", type=Path, default=folder, help="for the runs")
    parser.add_argument("--minutes", type=float, default=8, help="of training for each network")
    parser.add_argument("--small", action="store_true", help="at the size of demo-ct, for a CPU")


def small_size() -> dict[str, Any]:
    demo = load_recipe("demo-ct").model_dump()
    return {f"{part}.{key}": demo[part][key] for part, keys in _SMALL_KEYS.items() for key in keys}


def xrayfeed(*arguments: object) -> Any:
    command = [Path(sys.executable).with_name("xrayfeed"), *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def changed(recipe: str | Path, changes: dict[str, Any], path: Path) -> Path:
    write_bytes(path, to_toml(load_recipe(recipe, changes)).encode())
    return path


def train(
    given: argparse.Namespace, name: str, preset: str, changes: dict[str, Any], *flags: str
) -> tuple[Path, Any]:
    """The run's folder and summary. Its name holds the settings, so only a like run is reused."""
    run = given.output / f"{name}{'-small' * given.small}-{given.minutes:g}min"
    if not (run / "summary.json").exists():
        size = small_size() if given.small else {}
        recipe = changed(preset, size | changes, given.output / f"{run.name}.toml")
        # The clock alone ends the run, and paces its schedule.
        budget = "--minutes", given.minutes, "--steps", 10**7
        xrayfeed("train", recipe, "-o", run, *budget, "--workers", 0, "--force", *flags)
    return run, json.loads((run / "summary.json").read_text())
