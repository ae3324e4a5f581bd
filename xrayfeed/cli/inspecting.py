"""The command that says what a scan, a settings file, a volume or a model holds."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from xrayfeed.cli import options
from xrayfeed.cli import reading as read


@read.with_reading(read.SCAN)
def inspect(
    path: Annotated[Path, Argument(help="A scan, a scanner's settings file, a volume or a model.")],
    shape: read.RawShape = None,
    dtype: read.RawType = None,
    as_json: options.AsJson = False,
    *,
    reading: read.Reading,
) -> None:
    """Say what is in a file or folder, and what reading it has to assume."""
    from xrayfeed.generator.io.images import image_files
    from xrayfeed.generator.scans.reading import scanners
    from xrayfeed.generator.scans.reading.folders import sort_folder
    from xrayfeed.generator.scans.scan import is_scan
    from xrayfeed.protocol.errors import InputError

    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        result = _model(path)
    elif path.is_file() and not shape and suffix in (*scanners.SUFFIXES, ".toml"):
        result = _settings(path, reading)
    elif (
        path.is_dir()
        and not any(sort_folder(path, True))
        and (stated := scanners.find_stated(path))
        and not (stated.folder and (path / stated.folder).is_dir())
    ):
        result = _settings(stated.path, reading) | {"remarks": list(stated.disputes.values())}
    elif reading or is_scan(path) or (path.is_dir() and _mostly_png(image_files(path))):
        result = _scan(path, reading)
    else:
        result = _volume(path, shape, dtype)
    shown = {k: v for k, v in result.items() if v is not None and k not in ("materials", "remarks")}
    lines = options.table((key, _text(value)) for key, value in shown.items())
    if "materials" in result:
        lines += options.material_lines(result["materials"])
    options.report(result, lines + read.remark_lines(result.get("remarks", ())), as_json)


def _mostly_png(files: list[Path]) -> bool:
    """Without a geometry, that is the only sign of projections."""
    return 2 * sum(path.suffix.lower() == ".png" for path in files) > len(files)


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " x ".join(map(_text, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _model(path: Path) -> dict[str, Any]:
    from xrayfeed.generator.models.model import ObjectModel

    model = ObjectModel.load(path)
    return {"kind": "model", **options.model_facts(model)}


def _volume(path: Path, shape: str | None, dtype: str | None) -> dict[str, Any]:
    grey, voxel_mm, *_ = read.read_any_volume(path, shape, dtype)
    remarks = (
        []
        if voxel_mm
        else [
            "It states no voxel size, so `model` needs --voxel-mm.",
            "It has no geometry, so it is taken for a volume. For a scan, give --source-object-mm, "
            "--source-detector-mm and --pixel-mm, or --parallel, or --geometry.",
        ]
    )
    if grey.dtype.kind != "f":
        remarks.append("Its grey values are whole numbers, so `model` needs --mu-per-mm.")
    facts = {"shape": grey.shape, "voxel_mm": voxel_mm, "dtype": grey.dtype.name}
    extremes = {"least": grey.min().item(), "greatest": grey.max().item()}
    return {"kind": "volume", **facts, **extremes, "remarks": remarks}


def _settings(path: Path, reading: read.Reading) -> dict[str, Any]:
    from xrayfeed.generator.scans.reading.settings import merged, read_settings
    from xrayfeed.protocol.errors import InputError

    given, stated, vectors = read_settings(path, reading.pop("geometry_file", path), reading)
    if vectors is not None:
        raise InputError(f"{path} holds view vectors; inspect the scan, with --geometry {path}")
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


def _scan(path: Path, reading: read.Reading) -> dict[str, Any]:
    from xrayfeed.generator.scans.geometry.resolving import MissingGeometryError, stated_geometry
    from xrayfeed.generator.scans.scan import open_scan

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
