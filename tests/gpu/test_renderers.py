"""A GPU makes what the CPU makes, with few calls, and within its memory."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest

from support.shapes import ball
from xrayfeed.generator.compute import interruption
from xrayfeed.generator.models.model import Texture
from xrayfeed.generator.radiographs.scenes import plan
from xrayfeed.generator.scans.corrections.hardening import Linearisation
from xrayfeed.generator.scans.fdk.cpu import CpuFdk
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe, preset_names
from xrayfeed.protocol.comparison import difference, relative_difference
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import empty_batch

SPECTRA = [{"kvp": 100, "filters_mm": {"Al": 1}}, {"lines": [[80, 1], [200, 1]]}]
SINGLE_ENERGY = {
    "labels": ["label", "mask", "thickness_mm", "defect_fraction"],
    "noise": {"open_beam_count": 1e5, "full_scale_count": 9e4, "blur_pixels": 0.6},
}
TWO_SPECTRA = {
    "labels": [],
    "spectra": SPECTRA,
    "object.materials": {"a": "water", "b": "Al", "c": "air"},
    "detector.open_beam_share": 1.1,
}
FACTORY = TWO_SPECTRA | {
    "labels": ["label", "mask", "instances", "boxes", "visibility", "size_mm"],
    "min_visibility": 1,
    "spectra": SPECTRA[:1],
    "detector.back": {"filters_mm": {"Cu": 0.2}},
    "belt": {"speed_mm_s": 10, "line_rate_hz": 1, "products": [1, 2]},
    "belt.packaging": {"shape": "can", "material": "Al"},
    "contaminants": {"counts": [1], "kinds": [{"shape": "shard", "material": "Fe", "size_mm": 2}]},
    "realism": {"focal_spot_mm": 4, "motion_blur_mm": 8, "scatter_fraction": 0.1},
    "realism.gain_error": 0.01,
    "realism.scatter_width_mm": [30, 50],
}


def assert_like_cpu(recipe, gpu):
    source, expected = TupleSource(recipe, gpu), TupleSource(recipe, "cpu").generate(0, 0, 11)
    # Buffers are made, outgrown and then used in part, with all batches under way at once.
    sizes = {0: 1, 1: 3, 4: 5, 9: 1, 10: 1}
    batches = {start: empty_batch(recipe, count) for start, count in sizes.items()}
    for wait in [source.begin(0, start, batch) for start, batch in batches.items()]:
        wait()
    whole = source.generate(0, 0, 11)
    assert set(whole) == set(expected) and difference(whole, expected) is None
    for name, array in expected.items():
        assert array.any() or name == "starved_fraction"
        # A ray that grazes an edge may fall to the other side, in a pixel or two.
        assert np.isclose(whole[name], array, rtol=1e-3, atol=1e-4).mean() > 0.99, name
        assert np.array_equal(np.concatenate([b[name] for b in batches.values()]), whole[name])


@pytest.mark.small_gpu
@pytest.mark.parametrize("beam", [SINGLE_ENERGY, TWO_SPECTRA, FACTORY])
def test_radiographs_with_every_feature(gpu, recipe_of, monkeypatch, beam):
    from xrayfeed.generator.radiographs.kernels import gpu as radiographs

    # So that a batch is cut into chunks of tuples, and each of those into bands of rows.
    monkeypatch.setattr(radiographs.GpuRadiographs, "most_values", 400)
    monkeypatch.setattr(plan, "_MOST_SAMPLES", 5000)
    shape = (32,) * 3
    volume = ball(shape, 1, 15) + ball(shape, 1, 3, (8, 0, 0)) + 2 * ball(shape, 1, 6, (-5, 0, 0))
    fractions = [{"fraction": [0.002, 0.02]}, {"fraction": [0.02, 0.06]}]
    changes = {
        "foreign_objects": {"material": "b", "host": "a", "counts": [0, 1]},
        "region_removal": {"material": "c", "host": "a", "classes": fractions},
        "deformation": {"elastic_mm": 2, "rotation_deg": [-90, 90], "scale": [0.8, 1.2]},
        "scanner.rows": 9,
        "scanner.columns": 11,
        "scanner.pixel_mm": 7,
        "scanner.rays_per_side": 2,
    }
    levels = np.random.default_rng(0).integers(-100, 100, shape, np.int8)
    measured = {"texture": Texture(levels, 1e-4), "hardening": ((0.4, 0.5), (0.6, 1.5))}
    assert_like_cpu(recipe_of(volume, 1, changes | beam, **measured), gpu)


@pytest.mark.small_gpu
@pytest.mark.parametrize(
    ("views", "columns", "labels", "spectra"), [(8, 37, ["fractions"], 2), (5, 1100, [], 1)]
)
def test_tomograms_with_every_feature(gpu, views, columns, labels, spectra):
    scanner = {"views": views, "columns": columns, "pixel_mm": 222 / columns}
    changes = {
        "labels": labels,
        "spectra": SPECTRA[:spectra],
        "phantom": {"materials": ["Mg", "Al"], "points": 5, "air_channel": True, "pores": 1},
        "detector.open_beam_share": 1.01,
        "scanner": scanner | {"scatter_fraction": [0, 0.1], "shift_pixels": [0, 0.5]},
        "scanner.magnification": [2, 6],
        "reconstruction.pixels": 9,
    }
    assert_like_cpu(load_recipe("mg-al", changes), gpu)


@pytest.mark.small_gpu
def test_a_scan_is_reconstructed_in_slabs(gpu, monkeypatch):
    from xrayfeed.generator.scans.fdk import gpu as fdk

    monkeypatch.setattr(fdk.GpuFdk, "_slab_slices", lambda *_: 9)
    monkeypatch.setattr(fdk, "_MOST_VIEWS", 4)
    geometry = Geometry(40, 70, 1, 11, 12, np.arange(7) * 50.0, 0.4, 2, 1.5, -1)
    images, linearise = (
        np.random.default_rng(0).random((7, 11, 12), "f4"),
        Linearisation(1, 0.1, 0.2),
    )
    expected = CpuFdk(geometry).reconstruct(images, linearise)
    made = fdk.GpuFdk(geometry, 0).reconstruct(images, linearise)
    assert expected.std() > 0.05 and np.allclose(made, expected, atol=1e-4)


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_at_full_size(gpu, preset):
    expected, made = (TupleSource(preset, each).generate(3, 2**40, 7) for each in ("cpu", gpu))
    assert difference(made, expected) is None
    assert relative_difference(made["image"], expected["image"]) < 1e-4


@pytest.mark.parametrize("preset", ["avocado", "mg-al", "nordic-gold"])
def test_full_size_tuples_do_not_depend_on_their_batch(gpu, preset):
    source = TupleSource(preset, gpu)
    parts = [
        source.generate(0, start, count)["image"] for start, count in ((0, 1), (1, 2), (3, 29))
    ]
    assert np.array_equal(np.concatenate(parts), source.generate(0, 0, 32)["image"])


@pytest.mark.small_gpu
def test_rows_are_padded_enough_and_never_to_a_power_of_two(gpu):
    renderer = TupleSource("demo-ct", gpu).renderer
    for columns, reach in itertools.product(
        [8, 9, 250, 500, 1000, 1016, 16384], [0, 3.5, 15, 1015]
    ):
        length = renderer._padded_length(columns, reach)
        assert length > columns + reach and length % 2 == 0 and length.bit_count() > 1


@pytest.mark.small_gpu
@pytest.mark.parametrize(("preset", "launches"), [("demo", 5), ("demo-ct", 7)])
def test_a_batch_takes_one_upload_and_few_launches(gpu, monkeypatch, preset, launches):
    from xrayfeed.generator.compute import gpu_renderer

    source = TupleSource(load_recipe(preset, {"labels": []}), gpu)
    for name in ("upload", "launch"):
        monkeypatch.setattr(gpu_renderer, name, Mock(wraps=getattr(gpu_renderer, name)))
    source.generate(0, 0, 8)
    assert gpu_renderer.upload.call_count == 1 and gpu_renderer.launch.call_count == launches


@pytest.mark.small_gpu
def test_tuples_go_into_the_callers_arrays_on_its_stream(gpu, tiny):
    from numba import cuda

    source, stream = TupleSource(tiny, gpu), cuda.stream()
    expected = source.generate(0, 5, 3)
    arrays = {name: cuda.device_array_like(each) for name, each in expected.items()}
    source.generate_into(0, 5, 3, arrays, int(stream.handle))
    stream.synchronize()
    assert all(np.array_equal(each.copy_to_host(), expected[n]) for n, each in arrays.items())
    with pytest.raises(InputError, match="must have these shapes"):
        source.generate_into(0, 5, 4, arrays, int(stream.handle))


@pytest.mark.small_gpu
def test_one_long_tuple_can_be_interrupted(gpu, tiny, monkeypatch):

    monkeypatch.setattr(plan, "_MOST_SAMPLES", 5000)
    source = TupleSource(tiny, gpu)
    expected = source.generate(0, 0, 1)
    with interruption.only_while(lambda: False), pytest.raises(interruption.Abandoned):
        source.generate(0, 0, 1)
    assert np.array_equal(source.generate(0, 0, 1)["image"], expected["image"])


@pytest.mark.small_gpu
def test_a_full_gpu_makes_a_batch_in_parts_and_keeps_their_size(gpu, tiny, monkeypatch):
    from numba import cuda

    expected, source, refused = (
        TupleSource(tiny, gpu).generate(0, 0, 64),
        TupleSource(tiny, gpu),
        [],
    )

    def allocate(size, dtype, allocate=cuda.device_array):
        if size > 2**20:
            refused.append(size)
            # More than any GPU has, so that the error is the driver's own.
            size = 2**46
        return allocate(size, dtype)

    monkeypatch.setattr(cuda, "device_array", allocate)
    for _ in range(3):
        made = source.generate(0, 0, 64)
        assert all(np.array_equal(made[name], array) for name, array in expected.items())
    assert 1 <= len(refused) <= 4
