import json

import numpy as np
import onnxruntime
import pytest
import torch

from xrayfeed.protocol import load_recipe
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.onnx_export import export_onnx

SMALL_CT = {"scanner.views": 32, "reconstruction.pixels": 32, "training.width": 4}


@pytest.mark.parametrize(
    ("training", "from_counts"),
    [
        ({"task": "classify", "network": "test_resnet"}, False),
        ({"task": "segment", "network": "test_resnet"}, False),
        ({"task": "regress", "network": "compact"}, True),
        (None, False),
    ],
)
@pytest.mark.slow
def test_onnx_runtime_matches_torch_on_other_images(tiny, tmp_path, training, from_counts):
    recipe = load_recipe(*((tiny, {"training": training}) if training else ("demo-ct", SMALL_CT)))
    traced, batch = TupleStream(recipe, 7, workers=0).take(0, 14)
    torch.manual_seed(0)
    network = build_network(recipe)
    network.standardise_like([traced])
    for parameter in network.parameters():
        # Some layers start at zero, and would hide all before them.
        parameter.data += 0.03 * torch.randn_like(parameter)
    export_onnx(network, traced["image"][:3], tmp_path / "n.onnx", from_counts)

    session, image = onnxruntime.InferenceSession(tmp_path / "n.onnx"), batch["image"].numpy()
    inputs = {"image": image}
    if from_counts:
        dark, flat = (
            np.random.default_rng(0)
            .uniform((90, 3e4), (110, 4e4), (*image.shape[1:], 2))
            .astype("f4")
            .transpose(3, 0, 1, 2)
        )
        inputs = {"counts": dark + (flat - dark) * np.exp(-image), "flat": flat, "dark": dark}
    with torch.no_grad():
        expected = network.answers(network(batch["image"]))
    for found, own in zip(session.run(list(expected), inputs), expected.values(), strict=True):
        assert found == pytest.approx(own.numpy(), abs=1e-4)
    assert not torch.equal(*next(iter(expected.values()))[:2])
    facts = json.loads(session.get_modelmeta().custom_metadata_map["xrayfeed"])
    assert (facts["version"], facts["task"]) == (1, recipe.training.task)
    assert b"site-packages" not in (tmp_path / "n.onnx").read_bytes()
