import numpy as np
import pytest

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.comparison import difference


@pytest.fixture(scope="module")
def batch(tiny):
    return TupleSource(tiny.with_labels("boxes"), "cpu").generate(0, 0, 12)


def test_rounding_and_one_tipped_ray_are_no_difference(batch):
    made = {name: array.copy() for name, array in batch.items()}
    made["image"] *= 1 + np.random.default_rng(0).normal(0, 1e-5, made["image"].shape)
    made["image"][0, 0, 12, 15] += 0.05
    made["mask"][0, 0, 12, 15] ^= 1
    made["boxes"][0, 0, 0] += 1
    assert difference(made, batch) is None


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("image", lambda image: image * 1.0005),
        ("image", lambda image: image * np.resize([1, 1, 1.001], 12).reshape(-1, 1, 1, 1)),
        ("image", lambda image: np.concatenate([image[:1, ..., ::-1], image[1:]])),
        ("image", lambda image: np.where(image == image.max(), np.nan, image)),
        ("mask", lambda mask: np.roll(mask, 1, -1)),
        ("thickness_mm", lambda mm: mm * 1.05),
        ("label", lambda label: np.append(label[:-1], label[-1] + 1)),
        ("defect_fraction", lambda share: share * 1.2),
        ("boxes", lambda boxes: boxes + 2),
    ],
)
def test_a_real_change_is_named(batch, name, change):
    assert f"`{name}`" in difference(batch | {name: change(batch[name])}, batch)
