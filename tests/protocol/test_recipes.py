import re
import tomllib

import pytest
from hypothesis import given, settings, strategies as st

from xrayfeed.protocol import load_recipe, preset_names
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.loading import parse_recipe, preset_path, to_toml
from xrayfeed.protocol.support.files import atomic


@pytest.mark.parametrize("name", preset_names())
def test_a_recipe_survives_being_written(name):
    recipe = load_recipe(name)
    assert parse_recipe(tomllib.loads(to_toml(recipe)), "a test") == recipe


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scanner.row": 5}, "scanner.row = 5: unknown key; did you mean rows? allowed: source_"),
        ({"scaner": {}}, "did you mean scanner?"),
        ({"scanner.rows": 0}, "scanner.rows = 0: should be greater than or equal to 1"),
        ({"scanner.rows": 10**6}, "scanner.rows = 1000000: should be less than or equal to 8192"),
        ({"scanner.rows": None}, "scanner.rows is missing"),
        ({"scanner.pixel_mm": "0,3"}, 'scanner.pixel_mm = "0,3": should be a valid number'),
        ({"scanner.angle_deg": float("nan")}, "angle_deg = NaN: should be a number from -360 to"),
        ({"deformation.scale": [2, 1]}, "scale = [2, 1]: should be a number from 0.1 to 10, or ["),
        ({"deformation.shear": {"w": 1}}, 'shear = {"w": 1}: the axes are x, y and z'),
        ({"deformation.elastic_mm": 9}, "elastic_mm = 9 would fold the body"),
        ({"labels": ["shape"]}, """labels[0] = "shape": should be 'label', 'mask',"""),
        ({"labels": "mask"}, 'labels = "mask": should be a list'),
        ({"scanner.source_object_mm": 800}, "800 must be less than source_detector_mm = 698.001"),
        ({"foreign_objects.counts": [1, 0]}, "counts = [1, 0]: each class needs more objects"),
        ({"foreign_objects.counts": [0.5]}, "counts[0] = 0.5: should be a whole number from 0"),
        ({"foreign_objects.placement": "scanned"}, 'scale needs placement = "moved"'),
        ({"object.models": [{"builtin": "pear"}]}, """"pear": should be 'avocado', 'clay', """),
        ({"version": 2}, "version = 2: should be 1"),
    ],
)
def test_a_mistake_names_the_key_the_value_and_what_is_allowed(change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_recipe("clay", change)


@pytest.mark.parametrize(
    ("preset", "change", "message"),
    [
        (
            "mg-al",
            {"phantom.size_mm": [10, 80]},
            "sweeps 113.1 mm, but at scanner.magnification = 2",
        ),
        ("mg-al", {"scanner.magnification": 1.01}, "would hit the detector"),
        ("mg-al", {"reconstruction.field_mm": 30}, "would cut off a phantom"),
        ("mg-al", {"scanner.views": 16384, "scanner.columns": 16384}, "readings a tuple"),
        (
            "mg-al",
            {"spectra[1].kvp": 600},
            "spectra[1].kvp = 600: should be a number from 10 to 500",
        ),
        ("mg-al", {"spectra[2].kvp": 60}, "has 2 entries"),
        ("mg-al", {"spectra[0].file": "s.csv"}, "[spectra[0]]: give one of kvp, file and lines"),
        ("mg-al", {"detector.bins_kev": [50, 20]}, "must rise"),
        ("mg-al", {"detector": {"bins_kev": [20, 50], "bits": 12}}, "bits does not apply"),
        ("mg-al", {"phantom.volume_fractions": [0.5, 0.3]}, "add up to 1 or to 100, not to 0.8"),
        ("mg-al", {"phantom.materials": ["Al", "al"]}, "the same name"),
        ("mg-al", {"labels": ["mask"]}, "should be 'fractions'"),
        ("clay", {"spectra": [{"kvp": 90}]}, "remove [noise]"),
        ("clay", {"object.materials": {"clay": "water"}}, "add [[spectra]]"),
    ],
)
def test_mistakes_in_phantoms_and_beams_are_named(preset, change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_recipe(preset, change)


def test_a_change_reaches_one_spectrum_or_all():
    changes = {"spectra.photons": 5, "Spectra[1].filters_mm.sn": 2, "spectra.0.filters_mm.Cu": 3}
    low, high = load_recipe("mg-al", changes).spectra
    assert low.photons == high.photons == (5, 5)
    assert (low.filters_mm, high.filters_mm) == (
        {"Al": (1, 1), "Cu": (3, 3)},
        {"Cu": (1, 1), "Sn": (2, 2)},
    )


def test_a_recipe_as_windows_and_people_save_it_is_the_same(tmp_path):
    text = preset_path("clay").read_text()
    text = text.replace("[scanner]", "[Scanner]").replace("pixel_mm", "Pixel-MM")
    text = (
        text.replace('"mask"', '"Mask"').replace('["clay"]', '["Clay"]').replace("\n", "\r\n\r\n")
    )
    (tmp_path / "r.TOML").write_bytes(text.encode("utf-8-sig"))
    assert load_recipe(tmp_path / "r.TOML") == load_recipe("CLAY")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[scanner]\npixel_mm = 0,3", "not valid TOML.*line 2"),
        ("version = 1".encode("utf-16"), "saved as UTF-8"),
        (b" " * (2**20 + 1), "over 1 MiB"),
        (b"", "object is missing\n  scanner is missing"),
    ],
    ids=["comma", "utf-16", "huge", "empty"],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "r.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.toml")


def test_unknown_presets_and_missing_models_are_named():
    with pytest.raises(InputError, match="did you mean avocado"):
        load_recipe("avacado")
    with pytest.raises(InputError, match=r"no file pear\.npz.*xrayfeed model"):
        Job.load(load_recipe("clay", {"object.models": ["pear.npz"]}))


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyq"), inner),
    max_leaves=4,
)


@settings(max_examples=400)
@given(data=st.data(), preset=st.sampled_from(["clay", "avocado", "nordic-gold"]), value=VALUES)
def test_any_value_is_taken_as_written_or_refused_by_name(data, preset, value):
    table = load_recipe(preset).model_dump(exclude_none=True)
    keys = [f"{name}.{key}" for name, s in table.items() if isinstance(s, dict) for key in s]
    keys += [f"spectra.{key}" for key in ("kvp", "lines", "filters_mm") if table["spectra"]]
    key = data.draw(st.sampled_from([*table, *keys]))
    try:
        recipe = load_recipe(preset, {key: value})
    except InputError as error:
        assert key.split(".")[0] in str(error)
    else:
        assert parse_recipe(tomllib.loads(to_toml(recipe)), "a test") == recipe


def test_a_saved_job_can_be_moved(tmp_path):
    (tmp_path / "part.npz").write_bytes(b"any bytes")
    job = Job.load(load_recipe("clay", {"object.models": [str(tmp_path / "part.npz"), "clay"]}))
    job.save(tmp_path / "run" / "recipe.toml")
    (tmp_path / "part.npz").unlink()
    assert Job.load((tmp_path / "run").rename(tmp_path / "moved") / "recipe.toml") == job


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "result").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "result") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
