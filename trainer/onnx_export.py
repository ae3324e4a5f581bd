"""A trained network as an ONNX file, with all that comes before and after it."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from xrayfeed.protocol.errors import InputError, XrayfeedError
from xrayfeed.protocol.flat_field import FlatField
from xrayfeed.protocol.runs import ONNX_FORMAT
from xrayfeed.protocol.support.files import atomic, reserved
from xrayfeed.trainer.networks.base import Network
from xrayfeed.trainer.networks.detection import DefectFinder

_VERSION = 1
# Fixed, so that the file opens in old runtimes whichever PyTorch wrote it.
_OPSET, _IR_VERSION, LEAST_RUNTIME = 18, 8, "1.15"
# Rounding gives about 1e-6. Beyond this, an operation was translated wrongly.
_MOST_DIFFERENCE = 1e-3
_EXAMPLE_FLAT, _EXAMPLE_DARK = 50_000.0, 100.0


class _Whole(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.network.answers(self.network(image)).values())


class _FromCounts(_Whole):
    def forward(  # type: ignore[override]
        self, counts: torch.Tensor, flat: torch.Tensor, dark: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        transmissions = FlatField.of(flat, dark, torch).transmissions(counts, torch)
        return super().forward(-transmissions.log())


def export_onnx(
    network: Network, images: torch.Tensor, path: Path, from_counts: bool, force: bool = False
) -> dict[str, Any]:
    """Check the file against PyTorch on at least three images, and say what it takes and gives."""
    import onnxruntime

    if from_counts and not isinstance(network, DefectFinder):
        raise InputError(
            "`counts=True` is for radiographs, and this network was trained on tomograms"
        )
    whole = (_FromCounts if from_counts else _Whole)(network).eval()
    inputs = {"image": images}
    if from_counts:
        dark = torch.full(images.shape[1:], _EXAMPLE_DARK)
        counts = dark + _EXAMPLE_FLAT * (-images).exp()
        inputs = {"counts": counts, "flat": dark + _EXAMPLE_FLAT, "dark": dark}
    with torch.no_grad():
        names = list(network.answers(network(images[:1])))
        expected = whole(*inputs.values())
    # Traced on fewer images than it is checked on, so that a fixed batch size would show.
    first, *rest = inputs.values()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole.to(memory_format=torch.contiguous_format),
                (first[:2], *rest),
                input_names=list(inputs),
                output_names=names,
                dynamic_shapes=({0: "batch"}, *[None] * len(rest)),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot write this network as ONNX: {cause:.300}") from error
    assert program is not None
    program.model.ir_version = _IR_VERSION
    program.model.metadata_props["xrayfeed"] = json.dumps(_facts(network))
    # They hold the source's paths on this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    with reserved([path], force), atomic(path) as draft:
        program.save(draft, external_data=False)
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        found = session.run(names, {name: tensor.numpy() for name, tensor in inputs.items()})
        # A verdict may turn on the last bit of its score.
        pairs = (pair for pair in zip(found, expected, strict=True) if pair[0].dtype != bool)
        difference = max(np.abs(a - b.numpy()).max() for a, b in pairs)
        if not difference <= _MOST_DIFFERENCE:
            raise XrayfeedError(
                f"as ONNX, {network.recipe.training.network} differs from PyTorch by "
                f"{difference:.2g}, so no file was written; train another network"
            )
    shapes = {
        key: {each.name: each.shape for each in ends}
        for key, ends in (("inputs", session.get_inputs()), ("outputs", session.get_outputs()))
    }
    return {**shapes, "largest_difference": float(difference), "least_runtime": LEAST_RUNTIME}


def _facts(network: Network) -> dict[str, object]:
    recipe, names = network.recipe, ("channel_names", "class_names", "fraction_names")
    known = {name: getattr(recipe, name) for name in names if hasattr(recipe, name)}
    known |= {"threshold": network.threshold.model_dump()} if network.threshold else {}
    return {"format": ONNX_FORMAT, "version": _VERSION, "task": recipe.training.task, **known}
