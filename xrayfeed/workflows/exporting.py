"""Writing tuples as a data set, or a network as ONNX."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xrayfeed.generator.export.dataset import export_tuples
from xrayfeed.generator.export.formats import FORMATS
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError, check_within
from xrayfeed.protocol.recipes.loading import RecipeLike, load_recipe
from xrayfeed.protocol.recipes.schema.values import choices
from xrayfeed.protocol.runs import BEST, ONNX, RECIPE
from xrayfeed.protocol.splits import TEST_START
from xrayfeed.protocol.support.files import refuse_outputs
from xrayfeed.protocol.support.progress import console
from xrayfeed.workflows.arguments import Changes, PathLike, optional_path
from xrayfeed.workflows.runs import Run, load_run

if TYPE_CHECKING:
    from xrayfeed.trainer.networks.own_parts import OwnNetwork

_TUPLES = 1000
_CHECKED_TUPLES = 3


@dataclass(frozen=True)
class DataSet:
    """Tuples in a folder. It stands for that folder wherever a path is taken.

    Attributes:
        written: how many of the `tuples` were not there before.
        manifest: the content of its `manifest.json`.
    """

    path: Path
    tuples: int
    written: int
    manifest: dict[str, Any] = field(repr=False)

    def __fspath__(self) -> str:
        return os.fspath(self.path)


@dataclass(frozen=True)
class OnnxFile:
    """An exported network. It stands for its file wherever a path is taken.

    Attributes:
        inputs: the shape of each by its name, like `outputs`.
        largest_difference: between ONNX Runtime and PyTorch, on a few tuples.
        least_runtime: the oldest ONNX Runtime that opens it.
    """

    path: Path
    inputs: dict[str, list[int | str]]
    outputs: dict[str, list[int | str]]
    largest_difference: float
    least_runtime: str

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def export(
    source: RecipeLike | Run,
    output: PathLike | None = None,
    *,
    format: str | None = None,
    tuples: int | None = None,
    split: str = "train",
    start: int = 0,
    seed: int = 0,
    changes: Changes | None = None,
    counts: bool = False,
    network: "OwnNetwork | str | None" = None,
    device: str = "auto",
    force: bool = False,
) -> DataSet | OnnxFile:
    """Write a recipe's tuples as a data set, or a run's network as ONNX.

    The same call goes on with a data set that was interrupted.

    Args:
        output: by default the folder `export`, or `network.onnx` in the run.
        format: npz (the default), tiff, coco or yolo; for a run, onnx.
        tuples: how many; by default 1000.
        split: train, validation or test.
        start: the first tuple, counted within the split.
        counts: the ONNX file takes raw counts, a flat and a dark, in place of -ln(I/I0).
    """
    path, kind = optional_path(output), format and format.lower()
    wants_onnx = kind == "onnx" or bool(path and path.suffix.lower() == ".onnx")
    named = Path(source) if isinstance(source, str | os.PathLike) else None
    if wants_onnx or (named and (named.suffix == ".safetensors" or (named / BEST).exists())):
        if not isinstance(source, str | os.PathLike):
            raise InputError("an ONNX file is made from a run; train one with this recipe first")
        if kind not in (None, "onnx") or tuples or start or seed or changes or split != "train":
            raise InputError(
                "a run is exported as ONNX; for a data set of its tuples, give its recipe.toml"
            )
        return _network(load_run(source, network), path, counts, device, force)
    if counts or network is not None:
        raise InputError("`counts=True` and `network` are for a run; a data set holds -ln(I/I0)")
    if (kind := kind or "npz") not in FORMATS:
        raise InputError(f"`format` is unknown; {choices(kind, [*FORMATS, 'onnx'])}")
    check_within("tuples", count := _TUPLES if tuples is None else tuples, 1, 10**9)
    folder, indices = path or Path("export"), range(start, start + count)
    recipe = load_recipe(source, changes)
    manifest = export_tuples(recipe, folder, kind, indices, int(seed), device, force, split.lower())
    return DataSet(folder, len(indices), manifest.pop("written"), manifest)


def _network(run: Run, output: Path | None, counts: bool, device: str, force: bool) -> OnnxFile:
    import torch

    from xrayfeed.trainer.onnx_export import export_onnx

    checkpoint, path = run._checkpoint(), output or run.folder / ONNX
    if path.suffix.lower() != ".onnx":
        raise InputError(f"a network's file should end in .onnx, got {path}")
    refuse_outputs([path], [run.path], force)
    with console.status("Exporting, and checking against PyTorch"):
        source = TupleSource(run.folder / RECIPE, device)
        images = source.generate(checkpoint.seed, TEST_START, _CHECKED_TUPLES)["image"]
        facts = export_onnx(checkpoint.network, torch.from_numpy(images), path, counts, force)
    return OnnxFile(path, **facts)
