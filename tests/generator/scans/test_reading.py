"""A scan's files, and the settings beside them."""

import re

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from support.scans import GIVEN, counts, depths, rig, write_series
from xrayfeed.generator.scans.corrections.depths import read_depths
from xrayfeed.generator.scans.geometry.resolving import stated_geometry
from xrayfeed.generator.scans.reading.scanners import read_stated
from xrayfeed.generator.scans.reading.settings import read_settings
from xrayfeed.generator.scans.scan import open_scan
from xrayfeed.protocol.errors import InputError

TRUE = depths(rig(np.arange(41) * 9.0), 12, 64)
VIEWS = TRUE[:40]
GAIN = np.random.default_rng(0).uniform(0.8, 1.2, (12, 64))
RAW = (100 + 40000 * GAIN * np.exp(-VIEWS)).round().astype(np.uint16)
DARK, FLAT = (
    np.full((2, 12, 64), 100, np.uint16),
    np.tile(100 + 40000 * GAIN, (2, 1, 1)).astype("u2"),
)

TESCAN = """COR : 34.0\r\nVC : 5.0\r\nHC : 33\r\nSDD : 180.0\r\nSOD : 120.0\r
Voxel size : 1000.0\r\nOriginal pixel size : 0.75\r\nBinned pixel size : 1.5\r
ROI (LTRB) : 10,4,137,27\r\n# projections: 40\r\nStart angle : 0\r\nLast angle : 360\r\n"""
NIKON = """[XTekCT]\nSrcToObject=120\nSrcToDetector=180\nDetectorPixelsX=64\nDetectorPixelsY=12
DetectorPixelSizeX=1.5\nProjections=40\nInitialAngle=5\nAngularStep=9\nWhiteLevel=40000\nUnits=mm"""
WAYGATE = """[Geometry]\nFDD=180\nFOD=120\nVoxelSizeX=1\ncy=5.5\n[CT]\nNumberImages=40
RotationSector=360\n[CalibValue]\nNumberImages=18
[Image]\nDimX=64\nDimY=12\n[Detector]\nPixelsizeX=0.75"""
BRUKER = """[Acquisition]\nNumber Of Files=  40\nNumber of Rows= 12\nNumber Of Columns= 64
Camera to Source (mm)=180\nObject to Source (mm)=120\nImage Pixel Size (um)=1000
Rotation Step (deg)=9"""


def opened(path, **given):
    scan = open_scan(path, **given)
    return scan, stated_geometry(scan)[0]


def test_every_way_of_saving_a_scan_reads_the_same(tmp_path):
    flex = write_series(tmp_path / "flex", RAW)
    write_series(write_series(flex, DARK, "di{:06}.tif"), FLAT, "io{:06}.tif")
    Image.new("RGB", (3, 3), "red").save(flex / "overview.tif")
    nested = tmp_path / "nested"
    nested.mkdir()
    for name, images in {"Projections": RAW, "Darks": DARK, "flat fields": FLAT}.items():
        write_series(nested / name, images, "{}.TIFF")
    named = write_series(tmp_path / "named", FLAT, "White_{}.tif")
    write_series(named, DARK, "dark{}.tif")
    for number, image in enumerate(RAW):
        Image.fromarray(image).save(named / f"Projection{number}.png")
    for name, axes in (("views.h5", "theta:y:x"), ("rows.h5", "y:theta:x")):
        with h5py.File(tmp_path / name, "w") as file:
            for key, images in {"data": RAW, "data_dark": DARK, "data_white": FLAT}.items():
                file[f"exchange/{key}"] = images.swapaxes(0, axes.startswith("y"))
                file[f"exchange/{key}"].attrs["axes"] = axes
            file["exchange/theta"] = np.radians(np.arange(40) * 9.0)
    tifffile.imwrite(tmp_path / "big-endian.tif", RAW, byteorder=">")
    tifffile.imwrite(tmp_path / "packed.tif", RAW, compression="zlib")
    tifffile.imwrite(tmp_path / "sinograms.tif", RAW.swapaxes(0, 1))
    tifffile.imwrite(tmp_path / "log.tif", VIEWS)
    tifffile.imwrite(tmp_path / "shares.tif", np.exp(-VIEWS))
    np.save(tmp_path / "sideways.npy", np.rot90(VIEWS, -1, (1, 2)))
    beside = {"darks": str(flex / "di*.tif"), "flats": str(nested / "flat fields")}
    plain = ("flex", "nested", "named", "views.h5", "rows.h5", "log.tif", "shares.tif")
    ways = {name: {} for name in plain}
    ways |= {"big-endian.tif": beside, "packed.tif": beside, "sideways.npy": {"axis": "Horizontal"}}
    for name, given in (ways | {"sinograms.tif": beside | {"sinograms": True}}).items():
        scan, geometry = opened(tmp_path / name, **GIVEN, **given)
        assert np.allclose(read_depths(scan).images, VIEWS, atol=5e-4), name
        assert geometry.angles_deg == pytest.approx(np.arange(40) * 9), name
    assert "Left out 1 images, such as overview.tif." in open_scan(flex).remarks


def test_binning_averages_counts_and_keeps_the_axis_in_place(tmp_path):
    np.save(tmp_path / "s.npy", np.exp(-VIEWS))
    scan, geometry = opened(tmp_path / "s.npy", **GIVEN, binning=3, axis_offset_pixels=1)
    expected = -np.log(np.exp(-VIEWS[..., :63]).reshape(40, 4, 3, 21, 3).mean(axis=(2, 4)))
    assert np.allclose(read_depths(scan).images, expected, atol=1e-4)
    # The axis is 33 pixels from the left edge, which is 11 of the 21 binned ones.
    assert (geometry.pixel_mm, geometry.axis_offset_pixels) == (4.5, 11 - 21 / 2)


@pytest.mark.parametrize("text", [TESCAN, NIKON, WAYGATE, BRUKER])
@pytest.mark.parametrize(
    "saved",
    [str, str.upper, lambda t: "\ufeffMy scan\n\n" + t.replace(".", ",").replace("=", " = ")],
)
def test_each_scanners_file_gives_the_geometry(tmp_path, text, saved):
    write_series(tmp_path, counts(TRUE, 40000))
    (tmp_path / "notes.txt").write_bytes(b"\xb5CT of a nut: fine")
    (tmp_path / "any.log").write_bytes(saved(text).encode())
    scan, geometry = opened(tmp_path)
    assert {key: getattr(geometry, key) for key in GIVEN} == pytest.approx(GIVEN)
    assert np.diff(geometry.angles_deg) == pytest.approx(9) and scan.stated.views == 40
    assert not any("states" in remark for remark in scan.remarks)
    if text is TESCAN:
        assert (*geometry.foot_pixels, geometry.beam_column_pixels) == (2, -1, 1)


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("tescan", (150, 599.999, 0.3)),
        ("nikon", (33.976, 679.514, 0.4)),
        ("waygate", (57.663, 807.135, 0.2)),
        ("bruker", (200.709, 270.988, 0.0267)),
    ],
)
def test_real_settings_files_give_the_published_geometry(real_data, folder, expected):
    found = [read_stated(path) for path in (real_data / "scanner-settings" / folder).iterdir()]
    assert any(found)
    for stated in filter(None, found):
        assert [stated.settings[key] for key in GIVEN] == pytest.approx(
            expected,
            rel=2e-5,
            abs=5e-5,
        )


@pytest.mark.parametrize(
    "updated", [{}, {"size : 1.5": "size : 3"}, {"34.0": "17", ": 33": ": 16.5", ": 5.0": ": 2.5"}]
)
def test_settings_that_were_not_updated_after_binning_are_named(tmp_path, updated):
    write_series(tmp_path, counts(VIEWS)[:, ::2, ::2])
    text = TESCAN
    for old, new in updated.items():
        text = text.replace(old, new)
    (tmp_path / "scan settings.txt").write_text(text)
    scan, geometry = opened(tmp_path)
    assert (geometry.pixel_mm, *geometry.foot_pixels) == (3, 1, -0.5)
    assert any("scan settings.txt" in remark for remark in scan.remarks)


@pytest.mark.parametrize("text", [TESCAN, NIKON])
@pytest.mark.parametrize(("kept", "step_deg"), [(np.s_[:40:2], 18), (np.s_[:28], 9)])
def test_a_wrong_count_is_named_and_the_images_decide(tmp_path, text, kept, step_deg):
    write_series(tmp_path, counts(TRUE)[kept])
    (tmp_path / "scan.txt").write_text(text)
    scan, geometry = opened(tmp_path)
    assert np.diff(geometry.angles_deg) == pytest.approx(step_deg)
    assert any("states 40 views" in remark for remark in scan.remarks)


def test_an_nxtomo_file_gives_its_frames_angles_and_lengths(tmp_path):
    import hdf5plugin

    with h5py.File(tmp_path / "scan.nx", "w") as file:
        detector = file.create_group("entry0/instrument/detector")
        frames = np.concatenate([DARK, FLAT[:1], RAW[:20], 0 * DARK, RAW[20:], FLAT[1:]])
        detector.create_dataset("data", data=frames, **hdf5plugin.Blosc())
        detector["image_key"] = keys = np.repeat([2, 1, 0, 3, 0, 1], [2, 1, 20, 2, 20, 1])
        file["entry0/sample/rotation_angle"] = 9.0 * (np.cumsum(keys == 0) - 1)
        lengths = {"detector/x_pixel_size": (1500, "um"), "detector/distance": (0.06, "m")}
        for key, (value, unit) in (lengths | {"source/distance": (-12, "centimetres")}).items():
            file[f"entry0/instrument/{key}"] = value
            file[f"entry0/instrument/{key}"].attrs["units"] = unit
    scan, geometry = opened(tmp_path / "scan.nx")
    assert np.allclose(read_depths(scan).images, VIEWS, atol=5e-4)
    assert {key: getattr(geometry, key) for key in GIVEN} == pytest.approx(GIVEN)
    assert geometry.angles_deg == pytest.approx(np.arange(40) * 9)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("file", "header", "row"),
    [
        ("_ctdata.txt", "Projection\tAngle(deg)\tTime(s)", "{}\t{:08.4f}\t1.5"),
        ("p.ang", "Proj Angle(deg)", "{}: {:.4f}"),
    ],
)
def test_nikons_subfolder_and_table_of_angles_are_read(tmp_path, named, file, header, row):
    (scan := tmp_path / "scan").mkdir()
    write_series(scan / "Raw data", counts(VIEWS))
    (scan / "p.xtekct").write_text(NIKON + "\nInputFolderName=Raw data")
    angles_deg = np.arange(40) * 9 + 3 * np.sin(np.arange(40))
    table = (tmp_path if named else scan) / file
    table.write_text("\n".join([header, *map(row.format, range(1, 41), angles_deg)]))
    geometry = opened(scan, geometry_file=table if named else None)[1]
    assert geometry.angles_deg == pytest.approx(angles_deg + 5, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NIKON + "\nObjectTilt=30", "ObjectTilt = 30"),
        (NIKON + "\nDetectorPixelSizeY=1.6", "not square"),
        (TESCAN + "skew : 4", "skew = 4"),
        (WAYGATE.replace("cy=", "Tilt=-9\ncy="), "Tilt = -9"),
        (BRUKER + "\nScanning Trajectory=SPIRAL", "spiral trajectory"),
        (NIKON.replace("X=64", "X=80").replace("Y=12", "Y=15"), "cropped or scaled.*`pixel_mm`"),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(tmp_path, text, message):
    (write_series(tmp_path, RAW) / "scan.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        opened(tmp_path)


def test_two_settings_files_that_disagree_are_asked_about(tmp_path):
    (write_series(tmp_path, RAW) / "a.txt").write_text(NIKON)
    (tmp_path / "b.txt").write_text(NIKON.replace("Object=120", "Object=100"))
    with pytest.raises(InputError, match=r"source_object_mm = 100.*`geometry_file`"):
        opened(tmp_path)
    assert opened(tmp_path, geometry_file=tmp_path / "b.txt")[1].source_object_mm == 100


def test_a_missing_file_leaves_a_gap_in_the_angles(tmp_path):
    (write_series(tmp_path, counts(VIEWS)) / "scan_000007.tif").unlink()
    scan, geometry = opened(tmp_path, **GIVEN)
    assert geometry.angles_deg == pytest.approx(np.delete(np.arange(40) * 9, 7))
    assert "1 files are missing from the numbered series." in scan.remarks


def test_a_toml_file_or_view_vectors_give_the_geometry_and_options_come_first(tmp_path):
    folder = write_series(tmp_path / "scan", counts(VIEWS))
    (folder / "scan.toml").write_text(
        "Source-Object-MM = 100\nsource_detector_mm = 180\npixel_mm = 1.5\nstep_deg = 5"
    )
    geometry = opened(folder, source_object_mm=120, span_deg=-360)[1]
    assert (geometry.source_object_mm, geometry.angles_deg[1]) == (120, -9)
    np.savetxt(tmp_path / "views.csv", rig(np.arange(40) * 9.0, 2), delimiter=",")
    assert opened(folder, geometry_file=tmp_path / "views.csv")[1].foot_pixels == pytest.approx(
        (2, 0)
    )
    np.save(tmp_path / "fan.npy", rig(np.arange(40) * 9.0, 2)[:, [0, 1, 3, 4, 6, 7]])
    assert opened(folder, geometry_file=tmp_path / "fan.npy")[1].foot_pixels == pytest.approx(
        (2, 0)
    )


@pytest.mark.parametrize(
    ("images", "given", "message"),
    [
        (RAW, {"pixel_mm": 1}, "Give `source_object_mm`, `source_detector_mm`; or"),
        (RAW, GIVEN | {"source_object_mm": 500}, "both are measured from the source"),
        (RAW, GIVEN | {"axis": "diagonal"}, "vertical"),
        (RAW, GIVEN | {"axis_offset_pixels": 34}, "from the middle"),
        (RAW, GIVEN | {"flats": "none*.tif"}, "no images at none"),
        (RAW[:25], GIVEN, "does not lead back.*`span_deg`"),
        (RAW, GIVEN | {"step_deg": 0.157}, "not radians"),
        (RAW[:5], GIVEN, "too few for a scan"),
        (
            [*RAW[:20], RAW[0, :5], *RAW[21:]],
            GIVEN | {"step_deg": 9},
            "scan_000020.tif holds 1 of 5 x 64",
        ),
        ((VIEWS * 9000).astype("u2"), GIVEN, "seem inverted"),
        ([], GIVEN, "holds no TIFF, PNG.* projections"),
    ],
)
def test_a_bad_scan_is_refused(tmp_path, images, given, message):
    with pytest.raises(InputError, match=message):
        read_depths(opened(write_series(tmp_path, images), **given)[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NIKON.replace("=180", "=far"), "SrcToDetector should be a number"),
        (NIKON + "\nSrcToObject=3", "gives SrcToObject as"),
        (BRUKER.replace("Image Pixel", "Image"), "no positive Image Pixel Size"),
        ("hello", "holds no geometry"),
    ],
)
def test_a_bad_settings_file_is_refused(tmp_path, text, message):
    (tmp_path / "s.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        open_scan(write_series(tmp_path / "scan", RAW), tmp_path / "s.txt")


def test_view_vectors_read_the_same_however_they_were_saved(tmp_path):
    def read(text):
        (tmp_path / "v.csv").write_text(text, "utf-8")
        return read_settings(tmp_path, tmp_path / "v.csv", {})[2]

    plain = "0.5 -400.5 0.25 200.5 0.2 0.001\n400.5 0.5 -200.5 0.25 0.001 0.2\n"
    quoted = re.sub(r"(\S+)", r'"\1"', plain).replace(" ", ",")
    german = plain.replace(".", ",").replace(" ", ";")
    for text in (
        quoted,
        f"sep=;\nOur rig\n\nsx;sy;dx;dy;ux;uy\n{german}",
        plain.replace("-", "\u2212"),
    ):
        assert np.array_equal(read(text), read(plain))
    assert read(plain)[1, :3].tolist() == [400.5, 0.5, 0]
    with pytest.raises(InputError, match="line 1 should hold 12 or 6 numbers"):
        read(plain.replace("0.5", "#DIV/0!", 1).replace(" ", ","))
