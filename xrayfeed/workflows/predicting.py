"""Running a trained network on a user's own images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.trainer.data.sources import training_device
from xrayfeed.trainer.networks.decomposition import Decomposer
from xrayfeed.trainer.networks.detection import DefectFinder
from xrayfeed.trainer.networks.own_parts import OwnNetwork
from xrayfeed.workflows.arguments import ImageOptions, PathLike, given, optional_path
from xrayfeed.workflows.predicted_defects import Predictions, predict_defects
from xrayfeed.workflows.predicted_fractions import FractionMaps, Units, predict_fractions
from xrayfeed.workflows.runs import load_run

Images = PathLike | Array | torch.Tensor


def predict(
    run: PathLike,
    images: Images | Sequence[Images],
    output: PathLike | None = None,
    *,
    network: OwnNetwork | str | None = None,
    overlays: bool = True,
    scale: float = 1,
    offsets: Sequence[float] | float = 0,
    pixel_mm: float | None = None,
    check: bool = True,
    device: str = "auto",
    force: bool = False,
    **reading: Unpack[ImageOptions],
) -> Predictions | FractionMaps:
    """Run a network on real radiographs, or on reconstructed slices.

    Args:
        images: radiographs as files, folders or arrays, whose last two axes are rows and columns.
            Tomograms as a file or an array for each channel, low energy first, or as one whose
            first axis holds the channels, or as a batch of the stream.
        output: a folder to write the results to.
        overlays: for radiographs, also write a picture of each.
        scale: for tomograms, turns their values into 1/mm; 0.1 for 1/cm.
        offsets: for tomograms, what air reads: one value, or one for each channel.
        pixel_mm: for tomograms, to check the object's size against training's.
        check: refuse images that are unlike those of training.
    """
    options, folder = given(reading, ImageOptions), optional_path(output)
    sources = list(map(_source, images if isinstance(images, list | tuple) else [images]))
    if not sources:
        raise InputError("give at least one image")
    loaded = load_run(run, network).load_network().to(training_device(device))
    units = Units(scale, np.array(offsets, float, ndmin=1).tolist(), pixel_mm)
    if isinstance(loaded, Decomposer):
        if options:
            name = next(iter(options))
            raise InputError(
                f"`{name}` is for radiographs, and {Path(run)} was trained on tomograms"
            )
        return predict_fractions(loaded, sources, units, folder, check, force)
    if units != Units(1, [0], None):
        raise InputError(
            f"`scale`, `offsets` and `pixel_mm` are for tomograms, not for {Path(run)}"
        )
    assert isinstance(loaded, DefectFinder)
    return predict_defects(loaded, sources, options, folder, overlays, check, force)


def _source(each: Any) -> Path | Array:
    if isinstance(each, str | os.PathLike):
        return Path(each)
    return np.asarray(each.numpy(force=True) if isinstance(each, torch.Tensor) else each)
