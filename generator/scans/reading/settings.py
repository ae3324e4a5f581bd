"""What is said about a scan: in options, a TOML file, a scanner's file or view vectors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xrayfeed.generator.scans.reading import scanners
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.loading import parse_part, plain, read_toml
from xrayfeed.protocol.recipes.schema.scans import ScanSettings
from xrayfeed.protocol.support.number_table import as_numbers, read_rows

_ANGLE_KEYS = ("span_deg", "step_deg", "angles_deg")
_WIDTHS, _MOST_MIB = (6, 12), 64


def merged(stated: scanners.Stated | None, given: ScanSettings) -> ScanSettings:
    if not stated:
        return given
    own = given.model_dump(exclude_none=True)
    replaced = _ANGLE_KEYS if own.keys() & set(_ANGLE_KEYS) else ()
    # A table of angles may lack a row, and then the scanner's step has to serve.
    replaced = () if given.angles_deg else replaced
    theirs = {key: value for key, value in stated.settings.items() if key not in replaced}
    return parse_part(ScanSettings, theirs | own, str(stated.path))


def read_settings(
    path: Path, geometry_file: str | Path | None, given: Mapping[str, Any]
) -> tuple[ScanSettings, scanners.Stated | None, Array | None]:
    """The user's settings, the scanner's, and view vectors."""
    file = Path(geometry_file) if geometry_file else own_file(path)
    if geometry_file and not file.is_file():
        raise InputError(f"there is no geometry file {file}")
    table: dict[str, Any] = {}
    stated = vectors = None
    if file.suffix.lower() == ".toml":
        table = _read_toml(file) if file.is_file() else {}
        stated = scanners.find_stated(path) if path.is_dir() else None
    elif not (stated := scanners.read_stated(file)):
        if angles := scanners.read_angles(file):
            # A table of angles adds to what else is known.
            own, stated, _ = read_settings(path, None, {})
            stated = stated or scanners.find_stated(file.parent)
            table = own.model_dump(exclude_none=True, exclude=set(_ANGLE_KEYS))
            table["angles_deg"] = angles
        else:
            vectors = _read_vectors(file)
    options = {key: plain(value) for key, value in given.items() if value is not None}
    if options.keys() & set(_ANGLE_KEYS):
        table = {key: value for key, value in table.items() if key not in _ANGLE_KEYS}
    return parse_part(ScanSettings, table | options, "the scan's options"), stated, vectors


def own_file(path: Path) -> Path:
    return path / "scan.toml" if path.is_dir() else path.with_suffix(".scan.toml")


def has_geometry(folder: Path) -> bool:
    """Whether a folder's images are the views of one scan, by the settings beside them."""
    if (file := own_file(folder)).is_file():
        table = _read_toml(file)
        if table.keys() & {"source_object_mm", "parallel", *_ANGLE_KEYS}:
            return True
    return scanners.find_stated(folder) is not None


def _read_toml(file: Path) -> dict[str, Any]:
    table = parse_part(ScanSettings, read_toml(file), str(file)).model_dump(exclude_none=True)
    beside = {
        key: file.parent / Path(table[key]).expanduser()
        for key in ("darks", "flats")
        if key in table
    }
    return table | {key: str(path) for key, path in beside.items()}


def _read_vectors(file: Path) -> Array:
    wanted = "12 or 6 numbers"
    try:
        if file.suffix.lower() == ".npy":
            vectors = np.load(file, mmap_mode="r")
        else:
            vectors = np.array(as_numbers(read_rows(file, _WIDTHS, wanted, _MOST_MIB)[1]))
        if vectors.ndim != 2 or vectors.shape[1] not in _WIDTHS or not np.isfinite(vectors).all():
            raise ValueError(f"it has no rows of {wanted}")
    except (ValueError, TypeError, EOFError) as error:
        raise InputError(
            f"{file} holds no geometry: {error}. Give a TESCAN, FleX-ray, Nikon, Waygate or Bruker "
            "settings file in UTF-8 or ASCII, a .toml file, or ASTRA's vectors"
        ) from None
    if vectors.shape[1] == 12:
        return np.array(vectors, float)
    # ASTRA's y points the other way in two dimensions, which only mirrors the slice.
    flat = np.pad(vectors.reshape(-1, 3, 2), [(0, 0), (0, 1), (0, 1)]).astype(float)
    flat[:, 3, 2] = np.linalg.norm(flat[:, 2], axis=1)
    return flat.reshape(-1, 12)
