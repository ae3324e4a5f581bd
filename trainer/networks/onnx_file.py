"""An ONNX file as a function of images."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

# Any flat and dark will do for a file of ours that takes counts.
_FLAT_COUNT = 50_000.0
_OUR_OUTPUTS = "logits", "defect_fraction", "fractions"


class OnnxDetector:
    """The first output of a file with one input; or, of one of ours, what the network gave."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        if not path.is_file():
            raise InputError(f"there is no file {path}")
        try:
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        # ONNX Runtime's errors have no common base.
        except Exception as error:
            raise InputError(f"{path} is no ONNX file that can be run: {error}") from None
        metadata = self._session.get_modelmeta().custom_metadata_map
        # Only a file of ours has these.
        self.facts: dict[str, Any] = json.loads(metadata.get("xrayfeed", "{}"))
        self._path, (self._input, *others) = path, self._session.get_inputs()
        if others and not self.facts:
            raise InputError(
                f"{path} has several inputs; wrap it in a function of the images alone"
            )
        names = [each.name for each in self._session.get_outputs()]
        self._output = next((n for n in _OUR_OUTPUTS if self.facts and n in names), names[0])

    def __call__(self, images: torch.Tensor) -> Array:
        array, sides = images.numpy(), self._input.shape
        fixed = [side if isinstance(side, int) else None for side in sides]
        fits = len(fixed) == array.ndim and all(
            side in (None, given) for side, given in zip(fixed[1:], array.shape[1:], strict=True)
        )
        if not fits or self._input.type != "tensor(float)":
            raise InputError(
                f"{self._path} takes a {self._input.type} of shape {sides}, and the images are "
                f"floats of shape {list(array.shape)}; change the recipe, or wrap it in a function"
            )
        size = fixed[0] or len(array)
        whole = np.resize(array, (len(array) + -len(array) % size, *array.shape[1:]))
        parts = [self._run(part) for part in np.split(whole, len(whole) // size)]
        return np.concatenate(parts)[: len(array)]

    def _run(self, images: Array) -> Array:
        inputs = {self._input.name: images}
        if self.facts and self._input.name == "counts":
            flat = np.full_like(images[0], _FLAT_COUNT)
            inputs = {"counts": flat * np.exp(-images), "flat": flat, "dark": 0 * flat}
        return np.asarray(self._session.run([self._output], inputs)[0])
