"""The one reader: each way of saving an image, a mask or a folder of slices gives the same."""

import imagecodecs
import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image, ImageOps

from xrayfeed.generator.io.images import open_file
from xrayfeed.generator.io.masks import open_masks
from xrayfeed.generator.io.volumes import read_volume
from xrayfeed.protocol.errors import InputError

DEEP = np.random.default_rng(0).integers(0, 2**16, (12, 17), dtype=np.uint16)
SHALLOW = (DEEP >> 8).astype(np.uint8)


def tiff(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def pillow(array, palette=None, **options):
    picture = Image.fromarray(array)
    if palette is not None:
        picture.putpalette(np.asarray(palette, np.uint8).tobytes())
    return lambda path: picture.save(path, **options)


def dicom(array, **tags):
    """ITK writes only MONOCHROME2, so the other is put in afterwards."""

    def write(path):
        image, writer = SimpleITK.GetImageFromArray(array), SimpleITK.ImageFileWriter()
        image.SetMetaData("0008|0060", "DX")
        for tag, name in (("0028|1040", "relationship"), ("0028|1041", "sign")):
            if name in tags:
                image.SetMetaData(tag, tags[name])
        writer.SetImageIO("GDCMImageIO")
        writer.SetFileName(str(path))
        writer.Execute(image)
        data = path.read_bytes().replace(b"MONOCHROME2", tags.get("shown", b"MONOCHROME2"))
        path.write_bytes(data)

    return write


def three(array):
    return np.stack([array] * 3, axis=-1)


SAVED = {
    "lzw.tif": (pillow(DEEP, compression="tiff_lzw"), DEEP),
    "zstd.TIFF": (tiff(DEEP, compression="zstd", predictor=True), DEEP),
    "tiled.tif": (tiff(DEEP, tile=(16, 16), byteorder=">"), DEEP),
    "negative.tif": (tiff(~DEEP, photometric="miniswhite"), DEEP),
    "twelve-bits.tif": (
        tiff(4095 - DEEP // 16, photometric="miniswhite", bitspersample=12),
        DEEP // 16,
    ),
    "rgb.tif": (tiff(three(DEEP)), DEEP),
    "planes.tif": (tiff(np.array([DEEP] * 3), photometric="rgb", planarconfig="separate"), DEEP),
    "palette.tif": (
        tiff(~SHALLOW, colormap=257 * three(~np.arange(256, dtype="u1")).T.astype("u2")),
        SHALLOW,
    ),
    "signed.tif": (
        tiff(DEEP, imagej=True, metadata={"cf": 0, "c0": -32768, "c1": 1}),
        DEEP - 32768.0,
    ),
    "rgb16.png": (lambda path: path.write_bytes(imagecodecs.png_encode(three(DEEP))), DEEP),
    "grey16.png": (pillow(DEEP), DEEP),
    "alpha.png": (pillow(np.stack([SHALLOW, SHALLOW | 255], -1)), SHALLOW),
    "really-bmp.png": (pillow(SHALLOW, format="BMP"), SHALLOW),
    "reversed.bmp": (pillow(~SHALLOW, three(np.arange(256)[::-1])), SHALLOW),
    "plain.dcm": (dicom(DEEP), DEEP),
    "part.diconde": (dicom(DEEP), DEEP),
    "IMG0001": (dicom(DEEP), DEEP),
    "negative.dcm": (dicom(~DEEP, shown=b"MONOCHROME1"), DEEP),
    "bones-white.dcm": (dicom(DEEP, shown=b"MONOCHROME1", sign="1"), DEEP),
    "falling.dcm": (dicom(~DEEP, sign="-1"), DEEP),
}


@pytest.mark.parametrize("name", SAVED)
def test_an_image_is_read_whole_and_as_its_file_says(tmp_path, name):
    write, expected = SAVED[name]
    write(tmp_path / name)
    frames = open_file(tmp_path / name)
    assert len(frames) == 1 and np.array_equal(frames.read(0), expected)
    assert np.array_equal(read_volume(tmp_path / name).grey, expected)


@pytest.mark.parametrize("code", range(1, 9))
def test_an_orientation_tag_is_applied(tmp_path, code):
    (exif := Image.Exif())[274] = code
    pillow(SHALLOW, exif=exif)(tmp_path / "a.png")
    pillow(SHALLOW, exif=exif, quality=100)(tmp_path / "a.jpg")
    tiff(SHALLOW, extratags=[(274, "H", 1, code)])(tmp_path / "a.tif")
    expected = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")), int)
    for frames in map(open_file, tmp_path.iterdir()):
        assert frames.shape == expected.shape and np.abs(frames.read(0) - expected).max() < 3


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "bmp", "dcm", "npy", "nii"])
@pytest.mark.parametrize("content", [b"", b"II*\0\x08\0\0\0 no image"])
def test_a_damaged_file_is_named(tmp_path, suffix, content):
    (path := tmp_path / f"a.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=f"cannot read .*a.{suffix}"):
        open_file(path).read(0)


def test_ome_and_imagej_files_give_their_units_and_their_channels_first(tmp_path):
    stack = np.random.default_rng(1).random((5, 2, 12, 17), np.float32)
    sizes = {
        "PhysicalSizeX": 100,
        "PhysicalSizeY": 0.2,
        "PhysicalSizeYUnit": "mm",
        "PhysicalSizeZ": 400,
    }
    tiff(stack, metadata={"axes": "ZCYX", **sizes}, compression="zlib")(tmp_path / "a.ome.tif")
    units = {"axes": "ZCYX", "unit": "micrometer", "zunit": "cm", "spacing": 0.04}
    tiff(stack, imagej=True, resolution=(0.01, 0.005), metadata=units)(tmp_path / "b.tif")
    for path in tmp_path.iterdir():
        volume = read_volume(path, lambda shape: None)
        assert np.array_equal(volume.grey, stack.swapaxes(0, 1))
        assert volume.voxel_mm == pytest.approx((0.4, 0.2, 0.1))


def test_pages_that_were_written_one_at_a_time_are_not_grouped(tmp_path, monkeypatch):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for number in range(9):
            writer.write(DEEP // 2 + number)
        writer.write(DEEP[:3, :3], subfiletype=1)
    # Grouping takes the square of their number.
    monkeypatch.setattr(tifffile.TiffFile, "series", None)
    assert read_volume(tmp_path / "a.tif").grey[:, 0, 0].tolist() == [
        DEEP[0, 0] // 2 + n for n in range(9)
    ]


def test_brukers_slices_are_read_without_their_preview(run, tmp_path):
    (folder := tmp_path / "rec").mkdir()
    for z in range(11):
        pillow(SHALLOW // 2 + z)(folder / f"p_rec{z + 7:08}.bmp")
    pillow(SHALLOW)(folder / "p_rec_spr.bmp")
    (folder / "p_rec.log").write_text(
        "[Reconstruction]\nPixel Size (um)=20\nSection to Section Step=2"
    )
    assert np.array_equal(read_volume(folder).grey, [SHALLOW // 2 + z for z in range(11)])
    assert run("inspect", "rec")["voxel_mm"] == [0.04, 0.02, 0.02]
    (folder / "p_rec00000010.bmp").unlink()
    with pytest.raises(InputError, match="missing or repeated between p_rec00000009"):
        read_volume(folder)


def test_a_picture_beside_each_slice_is_left_out(tmp_path):
    for z in range(5):
        tiff(DEEP)(tmp_path / f"s{z}.tif")
        pillow(SHALLOW)(tmp_path / f"s{z}.jpg")
    assert np.array_equal(read_volume(tmp_path).grey, [DEEP] * 5)


MARKED = np.pad(np.ones((7, 8), np.uint8), [(20, 37), (30, 26)])
VIRIDIS = np.array([[68, 1, 84, 255], [253, 231, 37, 255]], np.uint8)
PAINTED = {
    "ones.png": pillow(MARKED),
    "bits.png": pillow(MARKED > 0),
    "palette.png": pillow(MARKED, VIRIDIS[:, :3]),
    "white-first.png": pillow(1 - MARKED, [[255] * 3, [0] * 3]),
    "figure.png": pillow(VIRIDIS[MARKED]),
    "on-paper.bmp": pillow(255 - 255 * MARKED),
    "on-a-layer.png": pillow(np.array([[255, 255, 255, 0], [0, 0, 0, 255]], np.uint8)[MARKED]),
    "blue.png": pillow(MARKED[..., None] * np.uint8([0, 0, 90])),
    "lossy.jpg": pillow(255 * MARKED),
    "classes.tif": tiff(1 + MARKED),
    "imagej.tif": tiff(255 * MARKED, photometric="miniswhite"),
    "palette.tif": pillow(MARKED, VIRIDIS[:, :3]),
}


@pytest.mark.parametrize("name", PAINTED)
def test_a_mask_marks_what_its_painter_saw(tmp_path, name):
    PAINTED[name](tmp_path / name)
    assert np.array_equal(open_masks(tmp_path / name).read(0), MARKED)


def test_a_plain_picture_marks_nothing_and_a_radiograph_is_no_mask(tmp_path):
    pillow(VIRIDIS[0 * MARKED])(tmp_path / "clean.png")
    assert not open_masks(tmp_path / "clean.png").read(0).any()
    pillow(SHALLOW)(tmp_path / "image.png")
    with pytest.raises(InputError, match="no plain background"):
        open_masks(tmp_path / "image.png").read(0)
