"""A scan's geometry, from what was said about it and what its images show."""

import math

import numpy as np
from scipy import ndimage

from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.scan import Scan
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array

_LEAST_VIEWS, _LEAST_COLUMNS, _LEAST_SPAN_DEG = 8, 8, 20
# A lean that moves the image's edge by less than this does no harm.
_HARMLESS_PIXELS = 0.5


class MissingGeometryError(InputError):
    """Nothing says where source and detector stood."""


def stated_geometry(scan: Scan) -> tuple[Geometry, bool]:
    """The geometry of the upright, binned images; and whether anybody said where the axis is."""
    rows, columns = scan.views.shape[:: -1 if scan.axis == "horizontal" else 1]
    if len(scan.views) < _LEAST_VIEWS or scan.upright_shape[1] < _LEAST_COLUMNS:
        raise InputError(
            f"{scan.path} has {len(scan.views)} views of {scan.upright_shape[1]} columns, "
            f"too few for a scan; it needs {_LEAST_VIEWS} of each"
        )
    if scan.vectors is None:
        geometry, has_axis = _from_settings(scan, rows, columns)
    else:
        geometry, has_axis = _from_vectors(scan, scan.vectors, rows, columns), True
    if not (spread_deg := np.ptp(geometry.angles_deg)) > _LEAST_SPAN_DEG:
        raise InputError(
            f"{scan.path}: the views span {spread_deg:.3g} degrees, too few to reconstruct; "
            "angles are in degrees, not radians"
        )
    arc, fan_deg = geometry.arc(), 2 * math.degrees(geometry.fan_rad(np.array(columns / 2)))
    if (span_deg := arc.along_deg[-1] * (1 + 1.5 / len(arc.order))) < 180 + fan_deg:
        scan.remark(
            f"The views span {span_deg:.0f} degrees of the {180 + fan_deg:.0f} that are needed; "
            "edges along the missing directions will be smeared, most at the field's rim."
        )
    binned = geometry.binned(max(scan.binning), *scan.upright_shape, scan.axis == "horizontal")
    return binned, has_axis


def _from_vectors(scan: Scan, vectors: Array, rows: int, columns: int) -> Geometry:
    if len(vectors) != len(scan.views):
        raise InputError(
            f"the geometry has {len(vectors)} view vectors, but {scan.path} has "
            f"{len(scan.views)} views; give one row for each"
        )
    if scan.axis == "horizontal":
        vectors = np.hstack([vectors[:, :6], vectors[:, 9:], -vectors[:, 6:9]])
    return Geometry.from_vectors(vectors, rows, columns)


def _from_settings(scan: Scan, rows: int, columns: int) -> tuple[Geometry, bool]:
    _refuse_unsupported(scan)
    settings = scan.settings.model_copy(update=_checked_against_images(scan))
    distances_mm = settings.source_object_mm, settings.source_detector_mm
    is_parallel = settings.parallel
    if is_parallel is None and scan.file_angles_deg is not None and not any(distances_mm):
        scan.remark("No distances are given, so the beam is taken to be parallel.")
        is_parallel = True
    needed = ["pixel_mm"] if is_parallel else ["source_object_mm", "source_detector_mm", "pixel_mm"]
    missing = [f"`{key}`" for key in needed if not getattr(settings, key)]
    if missing and not is_parallel:
        raise MissingGeometryError(
            f"{scan.path} has no scanner's settings file. Give {', '.join(missing)}; "
            "or `parallel=True`; or `geometry_file` with a file"
        )
    if missing:
        scan.remark("No `pixel_mm` is given, so lengths are in pixels.")
    row, column = settings.beam_row_pixels, settings.beam_column_pixels
    if scan.axis == "horizontal":
        row, column = column and -column, row
    geometry = Geometry(
        *((None, None) if is_parallel else distances_mm),
        settings.pixel_mm or 1,
        rows,
        columns,
        (settings.first_deg or 0) + _angles_deg(scan, bool(is_parallel)),
        settings.axis_offset_pixels or 0,
        settings.axis_tilt_deg or 0,
        (row or 0) if rows > 1 else 0,
        column,
    )
    if abs(geometry.foot_pixels[0]) > 0.45 * columns:
        raise InputError(
            f"an axis offset of {geometry.foot_pixels[0]:g} pixels leaves nothing that every view "
            f"sees; it counts from the middle of the {columns} pixels"
        )
    return geometry, settings.axis_offset_pixels is not None


def _refuse_unsupported(scan: Scan) -> None:
    if not (stated := scan.stated):
        return
    for key, dispute in stated.disputes.items():
        if getattr(scan.given, key) is None:
            raise InputError(f"{scan.path}: {dispute}; name the right file with `geometry_file`")
    reach_pixels = max(scan.upright_shape) / 2
    leans = (
        f"{key} = {deg:g}"
        for key, deg in stated.leans_deg.items()
        if reach_pixels * abs(math.radians(deg)) > _HARMLESS_PIXELS
    )
    if setting := stated.unsupported or next(leans, ""):
        raise InputError(
            f"{stated.path} states {setting}, which FDK cannot follow; reconstruct with the "
            "scanner's software, and give xrayfeed that volume"
        )


def _checked_against_images(scan: Scan) -> dict[str, float]:
    """The scanner's pixel size and centres, as they hold for the images that are really there."""
    if not ((stated := scan.stated) and "pixel_mm" in stated.settings):
        return {}
    rows, columns = scan.views.shape
    pixel_mm, name = stated.settings["pixel_mm"], stated.path.name
    down, across = (stated.rows or rows) / rows, (stated.columns or columns) / columns
    is_whole = math.isclose(down, across, rel_tol=0.02)
    if (down, across) != (1, 1):
        sizes = (
            f"{name} states {down * rows:g} x {across * columns:g} pixels, but the images have "
            f"{rows} x {columns}"
        )
        # A crop is seldom by one whole factor on both axes, or by a whole factor on either.
        factors = np.array([down, across])
        is_binned = np.abs(factors / factors.round().clip(1, None) - 1) < 0.02
        may_be_binned = is_binned.all() if is_whole else factors.min() > 1.98
        if may_be_binned != is_whole and not scan.given.pixel_mm:
            raise InputError(f"{sizes}, so they were cropped or scaled; give their `pixel_mm`")
        is_whole = is_whole and bool(may_be_binned)
        scan.remark(f"{sizes}; they are taken to be {'binned' if is_whole else 'cropped'}.")
    true_mm = stated.width_mm / columns if stated.width_mm else pixel_mm * across
    if is_whole and not math.isclose(true_mm, pixel_mm, rel_tol=0.02):
        scan.remark(f"{name} states a pixel of {pixel_mm:g} mm, but the images' is {true_mm:g}.")
        pixel_mm = true_mm
    found = {"pixel_mm": pixel_mm}
    if is_whole:
        # People who bin images update some keys and not others, so the centres' unit is checked.
        middle = stated.beam_column or stated.axis_column or across * columns / 2
        unit = min(
            (1, across, *range(2, 9)), key=lambda n: abs(math.log(abs(middle) * 2 / n / columns))
        )
        if not math.isclose(unit, across, rel_tol=0.02):
            scan.remark(
                f"The centres in {name} are in pixels {unit:g} times finer than the images'."
            )
        for key, place, side in (
            ("axis_offset_pixels", stated.axis_column, columns),
            ("beam_column_pixels", stated.beam_column, columns),
            ("beam_row_pixels", stated.beam_row, rows),
        ):
            found |= {key: place / unit - side / 2} if place else {}
    return {key: value for key, value in found.items() if getattr(scan.given, key) is None}


def _angles_deg(scan: Scan, is_parallel: bool) -> Array:
    settings, count = scan.settings, len(scan.views)
    listed = settings.angles_deg
    if listed is None and not (settings.span_deg or settings.step_deg):
        listed = None if scan.file_angles_deg is None else tuple(scan.file_angles_deg)
    places = _places(scan)
    if listed is not None and len(listed) in (count, places[-1] + 1):
        return np.array(listed) if len(listed) == count else np.array(listed)[places]
    # Scanners add a last view at the first one's angle, to only one of the two.
    if listed is not None and len(listed) == count + 1 and scan.stated:
        return np.array(listed[:-1])
    if listed is not None and len(listed) == count - 1 and scan.stated:
        return np.append(listed, 2 * listed[-1] - listed[-2])
    if listed is not None:
        if not (settings.span_deg or settings.step_deg):
            raise InputError(
                f"{scan.path} has {count} views but {len(listed)} angles; pass `span_deg`"
            )
        scan.remark(
            f"The table of angles has {len(listed)} rows for {count} views; it is not used."
        )
    stated = scan.stated.views if scan.stated else None
    miscounted = bool(stated and not 0 <= places[-1] + 1 - stated <= 1)
    if scan.stated and miscounted:
        scan.remark(f"{scan.stated.path.name} states {stated:g} views, but there are {count}.")
    if scan.given.step_deg:
        return places * scan.given.step_deg
    span_deg, step_deg = settings.span_deg, settings.step_deg
    if step_deg and not (stated and miscounted):
        return places * step_deg
    if stated and not scan.given.span_deg:
        step_deg = step_deg or (span_deg or 360) / stated
        span_deg = span_deg or step_deg * stated
    ending = _ending(scan) if abs(abs(span_deg or 360) - 360) < 3 else None
    if ending == "open" and not scan.given.span_deg:
        if step_deg and miscounted:
            scan.remark(
                f"The views end before a full turn, so they are {step_deg:.4g} degrees apart."
            )
            return places * step_deg
        if not (span_deg or is_parallel):
            raise InputError(
                f"{scan.path}: the last view does not lead back to the first, so the scan is no "
                "full turn, or its views are out of order; sort them, or give `span_deg`"
            )
        span_deg, ending = span_deg or 180, None
    # Where the images cannot tell, 181 or 721 views are a round number of steps and one more.
    repeats = ending == "repeats" if ending in ("repeats", "joins") else places[-1] % 2 == 0
    span_deg = span_deg or 360
    if not settings.span_deg:
        scan.remark(f"No angles are given, so the views are taken to span {span_deg:g} degrees.")
    if repeats:
        scan.remark(f"The last view is taken to lie {span_deg:g} degrees from the first.")
    return np.asarray(places * span_deg / (places[-1] + 1 - repeats))


def _places(scan: Scan) -> Array:
    """Each view's number of steps from the first. Files that are missing leave gaps."""
    count = len(scan.views)
    if scan.numbers and np.diff(scan.numbers).min() > 0:
        places = np.array(scan.numbers) // np.gcd.reduce(scan.numbers)
        # Names that hold times or angles have more gaps than files.
        if count <= places[-1] < 1.25 * count:
            scan.remark(f"{places[-1] + 1 - count} files are missing from the numbered series.")
            return np.asarray(places)
    return np.arange(count)


def _ending(scan: Scan) -> str | None:
    """Whether the last view `repeats` the first, `joins` it, or leaves the turn `open`."""
    count = len(scan.views)

    def view(number: int) -> Array:
        image = np.nan_to_num(scan.upright(scan.views, number % count), posinf=0, neginf=0)
        return np.asarray(ndimage.uniform_filter(image / (np.abs(image).mean() or 1), 3))

    views = {number: view(number) for number in (-3, -2, -1, 0, 1, 2)}

    def apart(*pairs: tuple[int, int]) -> float:
        return float(np.mean([np.square(views[a] - views[b]).mean() for a, b in pairs]))

    one, two, seam = apart((0, 1), (-1, -2)), apart((0, 2), (-1, -3)), apart((-1, 0))
    far = np.median([np.square(view(count * n // 7) - views[0]).mean() for n in range(1, 7)])
    if seam > 4 * two and seam > far / 4:
        return "open"
    if two < 1.15 * one:
        return None
    return "repeats" if seam < one and apart((-2, 0), (-1, 1)) < (one + two) / 2 else "joins"
