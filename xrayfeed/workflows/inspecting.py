"""What a scan, a settings file, a volume or a model holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

from xrayfeed.generator.io.images import image_files
from xrayfeed.generator.models.model import ObjectModel
from xrayfeed.generator.scans.geometry.resolving import MissingGeometryError, stated_geometry
from xrayfeed.generator.scans.reading import scanners
from xrayfeed.generator.scans.reading.folders import sort_folder
from xrayfeed.generator.scans.reading.settings import merged, read_settings
from xrayfeed.generator.scans.scan import is_scan, open_scan
from xrayfeed.protocol.errors import InputError
from xrayfeed.workflows.arguments import PathLike, ScanOptions, given
from xrayfeed.workflows.reading import any_volume


@dataclass(frozen=True)
class Description:
    """What a file or folder holds.

    Attributes:
        facts: by name, such as `views` or `voxel_mm`. Which there are depends on the kind.
        remarks: what reading it has to assume.
    """

    kind: Literal["scan", "settings", "volume", "model"]
    facts: dict[str, Any]
    remarks: list[str]


def inspect(
    path: PathLike,
    *,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    **reading: Unpack[ScanOptions],
) -> Description:
    """Say what is in a scan, a scanner's settings file, a volume or a model.

    Args:
        shape: of a raw file, with its `dtype`.
    """
    path, options = Path(path), given(reading, ScanOptions)
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        facts = {"kind": "model", **model_facts(ObjectModel.load(path))}
    elif path.is_file() and not shape and suffix in (*scanners.SUFFIXES, ".toml"):
        facts = _settings(path, options)
    elif (
        path.is_dir()
        and not any(sort_folder(path, True))
        and (stated := scanners.find_stated(path))
        and not (stated.folder and (path / stated.folder).is_dir())
    ):
        facts = _settings(stated.path, options) | {"remarks": list(stated.disputes.values())}
    elif options or is_scan(path) or (path.is_dir() and _mostly_png(image_files(path))):
        facts = _scan(path, options)
    else:
        facts = _volume(path, shape, dtype)
    return Description(facts.pop("kind"), facts, facts.pop("remarks", []))


def model_facts(model: ObjectModel) -> dict[str, Any]:
    materials = [
        {"name": name, "mu_per_mm": mu, "volume_mm3": volume_mm3}
        for (name, mu), volume_mm3 in zip(model.materials, model.volumes_mm3(), strict=True)
    ]
    grid = {"shape": model.labels.shape, "voxel_mm": model.voxel_mm, "centre_mm": model.centre_mm}
    kept = {"texture": model.texture is not None, "hardening": bool(model.hardening)}
    return grid | kept | {"materials": materials}


def _mostly_png(files: list[Path]) -> bool:
    """Without a geometry, that is the only sign of projections."""
    return 2 * sum(path.suffix.lower() == ".png" for path in files) > len(files)


def _volume(path: Path, shape: Sequence[int] | None, dtype: str | None) -> dict[str, Any]:
    grey, voxel_mm, *_ = any_volume(path, shape, dtype)
    remarks = (
        []
        if voxel_mm
        else [
            "It states no voxel size, so a model needs `voxel_mm`.",
            "It has no geometry, so it is taken for a volume. For a scan, give `source_object_mm`, "
            "`source_detector_mm` and `pixel_mm`, or `parallel=True`, or `geometry_file`.",
        ]
    )
    if grey.dtype.kind != "f":
        remarks.append(
            "Its grey values are whole numbers: a model needs `material` and `kvp`, or `mu_per_mm`."
        )
    facts = {"shape": grey.shape, "voxel_mm": voxel_mm, "dtype": grey.dtype.name}
    extremes = {"least": grey.min().item(), "greatest": grey.max().item()}
    return {"kind": "volume", **facts, **extremes, "remarks": remarks}


def _settings(path: Path, reading: dict[str, Any]) -> dict[str, Any]:
    given, stated, vectors = read_settings(path, reading.pop("geometry_file", path), reading)
    if vectors is not None:
        raise InputError(
            f"{path} holds view vectors; inspect the scan, with this as `geometry_file`"
        )
    facts = merged(stated, given).model_dump(exclude_none=True, exclude={"version"})
    listed = len(facts.pop("angles_deg", ())) or None
    if not stated:
        return {"kind": "settings", **facts, "views": listed}
    sizes = {"views": stated.views or listed, "rows": stated.rows, "columns": stated.columns}
    counts = {key: value and round(value) for key, value in sizes.items()}
    if stated.views and "step_deg" in facts:
        facts["span_deg"] = stated.views * facts["step_deg"]
    named = {"kind": "settings", "scanner": stated.scanner, "file": stated.path.name}
    return named | facts | counts


def _scan(path: Path, reading: dict[str, Any]) -> dict[str, Any]:
    scan = open_scan(path, **reading)
    settings, is_log = scan.settings, scan.holds_logs()
    result = {
        "kind": "scan",
        "scanner": scan.stated and scan.stated.scanner,
        "views": len(scan.views),
        "rows": scan.views.shape[0],
        "columns": scan.views.shape[1],
        "darks": len(scan.darks or ()),
        "flats": len(scan.flats or ()),
        "values": "log" if is_log else "counts",
        "axis": scan.axis,
        **settings.model_dump(include={"source_object_mm", "source_detector_mm", "pixel_mm"}),
    }
    try:
        geometry, _ = stated_geometry(scan)
    except MissingGeometryError as error:
        return result | {"remarks": [*scan.remarks, f"{error}."]}
    angles_deg = geometry.angles_deg
    return result | {
        "beam": "parallel"
        if not geometry.source_object_mm
        else "cone"
        if geometry.rows > 1
        else "fan",
        "source_object_mm": geometry.source_object_mm,
        "source_detector_mm": geometry.source_detector_mm,
        "pixel_mm": geometry.pixel_mm / max(scan.binning),
        "first_deg": float(angles_deg[0]),
        "last_deg": float(angles_deg[-1]),
        "short_scan": not geometry.arc().is_full,
        "volume_shape": geometry.volume_shape,
        "voxel_mm": [geometry.voxel_mm] * 3,
        "remarks": scan.remarks,
    }
