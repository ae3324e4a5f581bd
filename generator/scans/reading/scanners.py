"""What scanners write beside their projections. A file's kind is told by its keys, not its name."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from natsort import natsorted

from xrayfeed.generator.io.conventions import unit_mm
from xrayfeed.protocol.errors import InputError

SUFFIXES = (".txt", ".ini", ".xtekct", ".pca", ".pcp", ".log", ".ang")
MAX_FILE_BYTES = 2**24
_KEYED = re.compile(r"([^=:]+?)\s*[=:]\s*(.*)")
_ANGLE_ROW = re.compile(r"(\d+)[\s;:]+([+-]?\d+(?:[.,]\d+)?)(?:[\s;]+\d.*)?")


@dataclass
class Stated:
    """Places are in pixels from the image's top left corner, not from that pixel's centre."""

    scanner: str
    path: Path
    # Keys of ScanSettings.
    settings: dict[str, Any]
    rows: float | None = None
    columns: float | None = None
    views: float | None = None
    axis_column: float | None = None
    beam_column: float | None = None
    beam_row: float | None = None
    width_mm: float | None = None
    # The beam's row may be as far from the middle on the other side: no maker says which.
    beam_row_has_no_sign: bool = False
    # Turns of the axis or the detector, in degrees, that reconstruction does not model.
    leans_deg: dict[str, float] = field(default_factory=dict)
    # A setting that rules out reconstruction, as it stands in the file.
    unsupported: str = ""
    prefix: str = ""
    # Where the projections are, from the file's own folder.
    folder: str = ""
    # The scanner has applied its own darks and flats.
    corrected: bool = False
    # By key: what another of the folder's files says otherwise.
    disputes: dict[str, str] = field(default_factory=dict)


class _Keys:
    """A file's `key = value` and `key : value` lines, in any letter case and spacing."""

    def __init__(self, path: Path) -> None:
        self.path, section = path, ""
        self.lines = _lines(path)
        self._values: dict[str, list[tuple[str, str]]] = {}
        for line in self.lines:
            if line.startswith("["):
                section = _folded(line)
            elif keyed := _KEYED.fullmatch(line):
                value = keyed[2].strip("\"' ")
                self._values.setdefault(_folded(keyed[1]), []).append((section, value))

    def __contains__(self, key: str) -> bool:
        return _folded(key) in self._values

    def texts(self, key: str, section: str = "") -> list[str]:
        found = self._values.get(_folded(key), [])
        return [text for within, text in found if text and _folded(section) in ("", within)]

    def text(self, key: str, section: str = "") -> str:
        return next(iter(self.texts(key, section)), "")

    def numbers(self, *keys: str, section: str = "") -> dict[str, float]:
        """Those that are there, and not 0."""
        return {key: number for key in keys if (number := self.number(key, section=section))}

    def number(self, *keys: str, section: str = "") -> float | None:
        """Of the first of these keys that the file has."""
        for key in keys:
            numbers = [self._parsed(key, text) for text in self.texts(key, section)]
            if numbers and not math.isclose(min(numbers), max(numbers), rel_tol=1e-4):
                raise InputError(f"{self.path} gives {key} as {numbers}; keep the right one")
            if numbers:
                return numbers[0]
        return None

    def needed(self, *keys: str, section: str = "") -> float:
        if not (number := self.number(*keys, section=section)) or number < 0:
            raise InputError(f"{self.path} states no positive {keys[0]}; put it in")
        return number

    def _parsed(self, key: str, text: str) -> float:
        try:
            if math.isfinite(number := float(text.replace(",", ".").replace("\u2212", "-"))):
                return number
        except ValueError:
            pass
        raise InputError(f"{self.path}: {key} should be a number, not {text:.40}")


def read_stated(path: Path) -> Stated | None:
    """What a scanner's file says, or None if it is no such file."""
    keys = _Keys(path)
    for telling, read in (
        (("SrcToObject", "SrcToDetector"), _nikon),
        (("FOD", "FDD"), _waygate),
        (("Object to Source (mm)", "Camera to Source (mm)"), _bruker),
        (("SOD", "SDD", "source_object_distance"), _tescan),
    ):
        if any(key in keys for key in telling):
            return read(keys)
    return None


def find_stated(folder: Path) -> Stated | None:
    """The fullest of the folder's settings files."""
    found = [stated for path in _text_files(folder) if (stated := read_stated(path))]
    if not found:
        return None
    best = max(found, key=lambda each: sum(value is not None for value in vars(each).values()))
    for other in found:
        best.leans_deg |= other.leans_deg
        best.unsupported = best.unsupported or other.unsupported
        for key in ("source_object_mm", "source_detector_mm", "pixel_mm"):
            if not math.isclose(other.settings[key], best.settings[key], rel_tol=1e-3):
                best.disputes[key] = (
                    f"{other.path.name} has {key} = {other.settings[key]:g}, and "
                    f"{best.path.name} has {best.settings[key]:g}"
                )
    return best


def read_angles(path: Path) -> list[float]:
    """From Nikon's `_ctdata.txt` or `.ang`, or Waygate's `.pcp`. Any other file has none."""
    lines = _lines(path)
    headers = (n for n, line in enumerate(lines) if re.search(r"angle\(deg\)|rotpos", line.lower()))
    rows = (_ANGLE_ROW.fullmatch(line) for line in lines[next(headers, len(lines)) :])
    by_number = {int(row[1]): float(row[2].replace(",", ".")) for row in rows if row}
    return [by_number[number] for number in sorted(by_number)]


def _lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_FILE_BYTES:
        return []
    # Scanners write names in their own code page, but keys and numbers in ASCII.
    text = unicodedata.normalize("NFKC", path.read_text("utf-8-sig", errors="replace"))
    return [line.strip() for line in text.splitlines()]


def _folded(key: str) -> str:
    return re.sub(r"[^a-z0-9#]", "", key.lower())


def _text_files(folder: Path) -> Iterable[Path]:
    found = (p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    return natsorted(path for path in found if path.is_file())


def _measured_angles(folder: Path) -> list[float] | None:
    return next((angles for path in _text_files(folder) if (angles := read_angles(path))), None)


def _tescan(keys: _Keys) -> Stated:
    """FleX-ray writes the same three files."""
    settings = {
        "source_object_mm": keys.needed("SOD", "source_object_distance"),
        "source_detector_mm": keys.needed("SDD", "source_detector_distance"),
        "pixel_mm": keys.needed("Pixel size", "Binned pixel size", "Binned pixelsize (mm)"),
    }
    first_deg = keys.number("Start angle", "CT start angle") or 0
    if last_deg := keys.number("Last angle", "CT stop angle"):
        settings |= {"first_deg": first_deg, "span_deg": last_deg - first_deg}
    stated = Stated(
        "TESCAN or FleX-ray",
        keys.path,
        settings,
        rows=keys.number("Rows"),
        columns=keys.number("Columns"),
        views=keys.number("total projections", "# projections"),
        axis_column=keys.number("COR", "rotation_axis_position"),
        beam_column=keys.number("HC", "horizontal_centre"),
        beam_row=keys.number("VC", "vertical_centre"),
        leans_deg=keys.numbers("skew", "slant"),
        unsupported="a helical scan" * ("heli" in keys.text("Vertical mode").lower()),
    )
    # The sensor's own region and pitch stay true when someone bins the images.
    region = [int(n) for n in re.findall(r"\d+", keys.text("ROI") or keys.text("ROI (LTRB)"))]
    pitch_mm = keys.number("Original pixel size", "Unbinned pixelsize (mm)")
    if len(region) == 4 and pitch_mm:
        stated.width_mm = (region[2] - region[0] + 1) * pitch_mm
        per_pitch = pitch_mm / settings["pixel_mm"]
        stated.columns = stated.columns or round((region[2] - region[0] + 1) * per_pitch)
        stated.rows = stated.rows or round((region[3] - region[1] + 1) * per_pitch)
    return stated


def _nikon(keys: _Keys) -> Stated:
    unit = keys.text("Units").lower() or "mm"
    if not (scale := unit_mm(unit)):
        raise InputError(
            f"{keys.path}: Units = {unit:.20} is unknown; give the geometry in options"
        )
    lengths = {
        "source_object_mm": "SrcToObject",
        "source_detector_mm": "SrcToDetector",
        "pixel_mm": "DetectorPixelSizeX",
    }
    settings = {name: keys.needed(key) * scale for name, key in lengths.items()}
    turn = {
        "first_deg": keys.number("InitialAngle"),
        "step_deg": keys.number("AngularStep"),
        "angles_deg": _measured_angles(keys.path.parent),
        "open_beam_count": keys.number("WhiteLevel"),
    }
    width, rows = keys.needed("DetectorPixelSizeX"), keys.number("DetectorPixelsY")
    is_square = math.isclose(keys.number("DetectorPixelSizeY") or width, width, rel_tol=0.005)
    offset = keys.number("DetectorOffsetY")
    return Stated(
        "Nikon",
        keys.path,
        settings | turn,
        rows=rows,
        columns=keys.number("DetectorPixelsX"),
        views=keys.number("Projections"),
        beam_row=rows / 2 + offset / width if rows and offset else None,
        beam_row_has_no_sign=True,
        leans_deg=keys.numbers("ObjectTilt"),
        unsupported="pixels that are not square" * (not is_square),
        prefix=keys.text("InputName"),
        folder=keys.text("InputFolderName").replace("\\", "/").rstrip("/").rpartition("/")[2],
        corrected=True,
    )


def _waygate(keys: _Keys) -> Stated:
    near_mm, far_mm = keys.needed("FOD"), keys.needed("FDD")
    voxel_mm = keys.number("VoxelSizeX")
    settings = {
        "source_object_mm": near_mm,
        "source_detector_mm": far_mm,
        # PixelsizeX is the sensor's, before binning.
        "pixel_mm": round(voxel_mm * far_mm / near_mm, 6)
        if voxel_mm
        else keys.needed("PixelsizeX"),
        "span_deg": keys.number("RotationSector"),
        "angles_deg": _measured_angles(keys.path.parent),
        "open_beam_count": keys.number("FreeRay"),
    }
    centre_row = keys.number("cy")
    return Stated(
        "Waygate",
        keys.path,
        settings,
        rows=keys.number("DimY"),
        columns=keys.number("DimX"),
        views=keys.number("NumberImages", section="CT"),
        beam_row=centre_row and centre_row + 0.5,
        leans_deg=keys.numbers("Tilt", section="Geometry"),
        unsupported="a trajectory" * bool(keys.number("Active", section="Trajectory")),
        corrected=True,
    )


def _bruker(keys: _Keys) -> Stated:
    near_mm, far_mm = keys.needed("Object to Source (mm)"), keys.needed("Camera to Source (mm)")
    settings = {
        "source_object_mm": near_mm,
        "source_detector_mm": far_mm,
        # Its image pixel is measured at the object.
        "pixel_mm": keys.needed("Image Pixel Size (um)") / 1000 * far_mm / near_mm,
        "step_deg": keys.number("Rotation Step (deg)"),
        "open_beam_count": keys.number("Reference Intensity"),
    }
    # TIGRE's loader counts the optical axis from the bottom.
    rows, line = keys.number("Number of Rows"), keys.number("Optical Axis (line)")
    orbit = keys.text("Scanning Trajectory").lower()[:20]
    return Stated(
        "Bruker",
        keys.path,
        settings,
        rows=rows,
        columns=keys.number("Number of Columns"),
        views=keys.number("Number of Files"),
        beam_row=rows - line if rows and line else None,
        beam_row_has_no_sign=True,
        unsupported=f"a {orbit} trajectory" * (orbit not in ("", "round")),
        prefix=keys.text("Filename Prefix"),
        corrected=[text.lower() for text in keys.texts("Flat Field Correction")] != ["off"],
    )


def slice_voxel_mm(folder: Path) -> tuple[float, float, float] | None:
    """What Bruker's log says of the reconstructed slices beside it."""
    for keys in map(_Keys, _text_files(folder)):
        if pixel_um := keys.number("Pixel Size (um)", section="Reconstruction"):
            step = keys.number("Section to Section Step") or 1
            return step * pixel_um / 1000, pixel_um / 1000, pixel_um / 1000
    return None
