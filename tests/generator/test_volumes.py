"""Volumes in medical and raw formats, users' own labels, holders, fruit and dense inclusions."""

import numpy as np
import pytest
import SimpleITK
from scipy import ndimage

from support.shapes import ball, centres_mm
from xrayfeed.generator.io.volumes import WRITTEN, Raw, Volume, read_volume, write_volume
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scans.modelling.measuring import measure
from xrayfeed.generator.scans.modelling.own_labels import own_labels
from xrayfeed.generator.scans.modelling.segmentation import segment
from xrayfeed.protocol.errors import InputError

SHAPE = (64, 72, 80)
LABELS = ball(SHAPE, 1, 22, (3, -2, 5)) + ball(SHAPE, 1, 7, (12, 3, 11))
GREY = (np.array([20, 1000, 2500])[LABELS] + np.random.default_rng(0).normal(0, 30, SHAPE)).astype(
    "i2"
)


def placed(array):
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing((0.2, 0.3, 0.5))
    image.SetOrigin((4, -7, 9))
    return image


def noisy(volume, sigma=0.002):
    noise = np.random.default_rng(1).normal(0, sigma, volume.shape)
    return (ndimage.gaussian_filter(volume, 0.5) + noise).astype(np.float32)


def write_dicom(folder, series="1.2.3", skipped=None):
    folder.mkdir(exist_ok=True)
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for z in set(range(64)) - {skipped}:
        plane = placed(GREY)[:, :, z]
        tags = {"0020|000e": series, "0008|0060": "CT", "0020|0032": f"4\\-7\\{9 + z / 2}"}
        for tag, value in (tags | {"0020|0037": "1\\0\\0\\0\\1\\0"}).items():
            plane.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"{series}-{z * 37 % 64}.dcm"))
        writer.Execute(plane)
    return folder


def test_medical_and_raw_files_read_the_same(tmp_path):
    for name in ("v.nrrd", "v.nhdr", "v.mha", "v.mhd"):
        SimpleITK.WriteImage(placed(GREY), tmp_path / name)
    for path in (*tmp_path.glob("v.[nm]*"), write_dicom(tmp_path / "series")):
        volume = read_volume(path)
        assert np.array_equal(volume.grey, GREY) and volume.voxel_mm == pytest.approx(
            (0.5, 0.3, 0.2)
        )
    GREY.astype(">i2").tofile(tmp_path / "v.vol")
    assert np.array_equal(read_volume(tmp_path / "v.vol", raw=Raw(SHAPE, ">i2")).grey, GREY)
    with pytest.raises(InputError, match="byte order; pass `dtype='>i2'`"):
        read_volume(tmp_path / "v.vol", raw=Raw(SHAPE, "int16"))
    with pytest.raises(InputError, match=r"has 737,280 bytes, but .* make 368,640"):
        read_volume(tmp_path / "v.vol", raw=Raw(SHAPE, "uint8"))


@pytest.mark.parametrize("axes", ["RAS", "IRP", "PSL"])
def test_a_volume_is_turned_as_its_header_says(tmp_path, axes):
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(placed(GREY), axes), tmp_path / "v.nii")
    volume = read_volume(tmp_path / "v.nii")
    assert np.array_equal(volume.grey, GREY) and volume.voxel_mm == pytest.approx((0.5, 0.3, 0.2))
    assert volume.placement.origin_mm == pytest.approx((4, -7, 9), abs=1e-5)
    # Labels with no header lie as the volume's file does.
    stored = SimpleITK.GetArrayFromImage(SimpleITK.DICOMOrient(placed(LABELS), axes))
    assert np.array_equal(own_labels(volume, Volume(stored, None), []).labels, LABELS)


def test_a_tilted_gantrys_ball_is_a_ball(tmp_path):
    cos, sin, (z, y, x) = np.cos(0.4), np.sin(0.4), centres_mm((48, 56, 56), 0.5)
    writer = SimpleITK.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for n, inside in enumerate(x**2 + (y * cos) ** 2 + (z + y * sin) ** 2 < 10**2):
        (plane := SimpleITK.GetImageFromArray(inside * np.int16(900))).SetSpacing((0.5, 0.5))
        tags = {"0020|000e": "1.2", "0008|0060": "CT", "0020|0032": f"0\\0\\{n / 2}"}
        for tag, value in (tags | {"0020|0037": f"1\\0\\0\\0\\{cos:.6f}\\{sin:.6f}"}).items():
            plane.SetMetaData(tag, value)
        writer.SetFileName(str(tmp_path / f"{n}.dcm"))
        writer.Execute(plane)
        (tmp_path / f"{n}.dcm").rename(tmp_path / f"IM{n}")
    volume = read_volume(tmp_path)
    places_mm = np.argwhere(volume.grey > 0) * volume.voxel_mm
    # A ball's variance is a fifth of its radius squared, along any axis.
    assert np.cov(places_mm.T) == pytest.approx(20 * np.eye(3), abs=0.4)


def test_a_nrrd_files_unit_is_heeded(tmp_path):
    header = (
        "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nspacings: 50 50 100\nencoding: raw\n"
    )
    (tmp_path / "v.nrrd").write_text(header + 'units: "um" "um" "um"\n\n12345678')
    assert read_volume(tmp_path / "v.nrrd").voxel_mm == pytest.approx((0.1, 0.05, 0.05))


def test_a_dicom_series_with_a_gap_or_a_second_series_is_refused(tmp_path):
    with pytest.raises(InputError, match="unevenly spaced"):
        read_volume(write_dicom(tmp_path, skipped=20))
    with pytest.raises(InputError, match="2 DICOM series"):
        read_volume(write_dicom(tmp_path, "1.2.4"))


@pytest.mark.parametrize("suffix", WRITTEN)
def test_a_written_volume_reads_back(tmp_path, suffix):
    write_volume(tmp_path / f"v{suffix}", GREY[:3].astype(np.float32), 0.148322, (-1, -2, -3))
    volume = read_volume(tmp_path / f"v{suffix}")
    assert np.array_equal(volume.grey, GREY[:3])
    assert volume.voxel_mm == (None if suffix == ".npy" else pytest.approx([0.148322] * 3))


def test_labels_in_another_orientation_are_aligned_by_their_headers(tmp_path):
    SimpleITK.WriteImage(placed(GREY), tmp_path / "v.nii")
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(placed(LABELS * 100), "IRP"), tmp_path / "l.nrrd")
    volume, given = (
        read_volume(tmp_path / "v.nii"),
        read_volume(tmp_path / "l.nrrd", as_stored=True),
    )
    labelled = own_labels(volume, given, ["cheese", "glass"])
    assert given.grey.shape != SHAPE and np.array_equal(labelled.labels, LABELS)
    model = measure(volume.grey, labelled, volume.voxel_mm, 0.02, texture=False).model
    assert [m.mu_per_mm for m in model.materials] == pytest.approx([0.02, 0.0506], rel=0.01)
    assert model.centre_mm == pytest.approx((2.5, -0.6, 0.6))
    elsewhere = given._replace(placement=given.placement._replace(origin_mm=(4, 9, 9)))
    with pytest.raises(InputError, match="lies within the volume"):
        own_labels(volume, elsewhere, [])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[::-1], "flipped along z"),
        (LABELS[:, ::-1, ::-1], "flipped along y and x"),
        (LABELS.T, "save them on the same grid"),
        (GREY, "1 to 15 positive"),
    ],
)
def test_labels_that_cannot_be_aligned_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        own_labels(Volume(GREY, None), Volume(labels, None), [])


def test_a_holder_goes_and_a_stalk_stays():
    z, y, x = centres_mm(SHAPE, 1)
    body, rod = ball(SHAPE, 1, 20) > 0, (np.hypot(x, y) < 3) & (z > 0)
    stalk = (np.hypot(z, y) < 2) & (x > 0) & (x < 30)
    grey = noisy(0.03 * (body | rod | stalk))
    labels = segment(grey, keep_holder=False).labels
    assert not labels[-5:].any() and labels[32, 36, 67] and labels[body].mean() > 0.98
    assert (kept := segment(grey)).labels[-1].any() and kept.holder[-1].any()
    assert not segment(grey, is_fruit=True, keep_holder=False).labels[32, 36, 67]


@pytest.mark.parametrize("turn_deg", [0, 20, 45])
def test_dropping_a_holder_takes_no_corners_off_the_object(turn_deg):
    z, y, x = centres_mm(SHAPE, 1)
    cos, sin = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
    box = (abs(cos * x + sin * y) < 22) & (abs(cos * y - sin * x) < 18) & (abs(z) < 16)
    grey = noisy(0.03 * (box | (np.hypot(x, y) < 3) & (z > 0)))
    whole, dropped = (segment(grey, keep_holder=keep).labels > 0 for keep in (True, False))
    assert np.array_equal(whole & box, dropped & box) and not dropped[-6:].any()


def test_a_fruits_air_is_found_also_where_it_is_open_to_the_outside():
    z, y, x = centres_mm(SHAPE, 1)
    air = (ball(SHAPE, 1, 8, (5, 0, 0)) > 0) | (np.hypot(z, y) < 2) & (x > 0)
    fruit = ball(SHAPE, 1, 26) > 0
    grey = noisy(np.where(air, 0.004, 0.024) * fruit, 0.001)
    assert "void" not in segment(grey, ["flesh"]).names
    found = segment(grey, ["flesh"], is_fruit=True).labels == 2
    assert (found & air & fruit).sum() / (found | air & fruit).sum() > 0.9


def test_a_few_dense_voxels_are_a_material_of_their_own():
    body = ball(SHAPE, 1, 28) * (0.02 + 0.006 * np.sin(centres_mm(SHAPE, 1)[2]))
    grey = noisy(body + 0.25 * ball(SHAPE, 1, 3, (9, 0, 4)))
    labels, names, *_ = segment(grey, ["plastic", "steel"])
    assert names == ["plastic", "steel"] and 80 < np.count_nonzero(labels == 2) < 160


def test_a_blurred_edge_is_no_material():
    volume = 0.02 * ball(SHAPE, 1, 12, (-16, 0, 0)) + 0.1 * ball(SHAPE, 1, 8, (16, 0, 0))
    grey = noisy(ndimage.uniform_filter(volume, 2), 0.0003)
    model = measure(grey, segment(grey), (1, 1, 1)).model
    assert [m.mu_per_mm for m in model.materials] == pytest.approx([0.02, 0.1], rel=0.2)


def test_an_object_that_fills_the_volume_is_not_taken_for_air():
    grey = noisy(0.02 + 0.1 * ball(SHAPE, 1, 7))
    with pytest.raises(InputError, match="`air=False`"):
        measure(grey, segment(grey), (1, 1, 1))


def test_texture_is_what_the_labels_leave_out_and_survives_the_file(tmp_path):
    swell = 0.004 * np.sin(centres_mm(SHAPE, 1)[2] / 5) + np.zeros(SHAPE)
    grey = ((0.03 + swell) * ball(SHAPE, 1, 25)).astype(np.float32)
    measure(grey, segment(grey, ["dough"]), (1, 1, 1)).model.save(tmp_path / "m.npz")
    model = ObjectModel.load(tmp_path / "m.npz")
    kept, core = model.texture.levels * model.texture.step_per_mm, np.s_[20:40, 20:40, 20:40]
    z, y, x = (np.subtract(SHAPE, kept.shape) / 2 + model.centre_mm).astype(int)
    assert np.allclose(kept[core], swell[z:, y:, x:][core], atol=2e-4)
