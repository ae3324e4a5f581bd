"""The options that say how to read a scan, real radiographs or a volume."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from xrayfeed.generator.io.volumes import Volume
    from xrayfeed.generator.scans.scan import Scan

Reading = dict[str, Any]
"""The options that were given, as arguments of `open_scan`."""

Command = Callable[..., None]

IMAGES = {
    "darks": Annotated[
        str | None, Option(metavar="PATH", help="Dark images: a file, folder or quoted pattern.")
    ],
    "flats": Annotated[str | None, Option(metavar="PATH", help="Open-beam images, likewise.")],
    "open_beam_count": Annotated[float | None, Option(help="What air reads, if no flats say.")],
    "values": Annotated[
        str | None, Option(metavar="KIND", help="counts, or log for -ln(I/I0); by default, seen.")
    ],
}
RADIOGRAPHS = {
    **IMAGES,
    "level_air": Annotated[
        bool | None, Option("--level-air", help="The images' edges show air: make it read 0.")
    ],
}
SCAN = {
    "geometry_file": Annotated[
        Path | None,
        Option("--geometry", help="A scanner's settings file, a TOML file, or ASTRA's vectors."),
    ],
    "source_object_mm": Annotated[float | None, Option(help="From the source to the axis.")],
    "source_detector_mm": Annotated[float | None, Option(help="From the source to the detector.")],
    "pixel_mm": Annotated[float | None, Option(help="The files' pixel, at the detector.")],
    "parallel": Annotated[bool | None, Option("--parallel", help="A parallel beam.")],
    "axis": Annotated[
        str | None, Option(metavar="WAY", help="vertical, or horizontal, in the images.")
    ],
    "span_deg": Annotated[float | None, Option(help="The scan's angle; by default a full turn.")],
    "step_deg": Annotated[float | None, Option(help="Or the angle between views.")],
    "axis_offset_pixels": Annotated[
        float | None, Option(help="From the image's middle; by default, estimated.")
    ],
    "axis_tilt_deg": Annotated[float | None, Option(help="By default, estimated.")],
    "binning": Annotated[int | None, Option(help="Average squares of this many pixels a side.")],
    "sinograms": Annotated[
        bool | None, Option("--sinograms", help="Each image is a detector row's sinogram.")
    ],
    "check": Annotated[
        bool | None,
        Option("--check/--no-check", help="Refuse views that do not agree; by default, yes."),
    ],
    **IMAGES,
}

RawShape = Annotated[str | None, Option(metavar="Z,Y,X", help="Of a raw volume.")]
RawType = Annotated[
    str | None, Option(help="Of a raw volume: uint8, uint16, float32; or big-endian, as in >u2.")
]


def with_reading(options: dict[str, Any]) -> Callable[[Command], Command]:
    """Give a command these options, which it gets together as its parameter `reading`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**given: Any) -> None:
            values = {name: given.pop(name) for name in options}
            command(**given, reading={k: v for k, v in values.items() if v is not None})

        own = inspect.signature(command)
        kept = [each for each in own.parameters.values() if each.name != "reading"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        gathered.__signature__ = own.replace(parameters=kept + added)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in kept + added}
        return gathered

    return decorate


@contextmanager
def opened_scan(path: Path, reading: Reading) -> Iterator["Scan"]:
    """What was assumed about it may be the cause of an error, so that is shown first."""
    from xrayfeed.generator.scans.scan import open_scan
    from xrayfeed.protocol.errors import InputError

    scan = open_scan(path, **reading)
    try:
        yield scan
    except InputError:
        print(*remark_lines(scan.remarks), sep="\n", end="\n" * bool(scan.remarks), file=sys.stderr)
        raise


def first_option(reading: Reading) -> str:
    """As it was typed, for a command that has no use for any."""
    return "--" + next(iter(reading)).replace("_", "-")


def remark_lines(remarks: Iterable[str]) -> list[str]:
    return [f"Note: {remark}" for remark in remarks]


def numbers(text: str, option: str, wanted: str, counts: Iterable[int]) -> list[float]:
    """An option's numbers, with commas or an x between them."""
    from xrayfeed.protocol.errors import InputError

    try:
        found = [float(each) for each in text.lower().replace("x", ",").split(",")]
    except ValueError:
        found = []
    if len(found) not in counts or not all(map(math.isfinite, found)):
        raise InputError(f"{option} takes {wanted}; got {text}")
    return found


def read_any_volume(
    path: Path, shape: str | None = None, dtype: str | None = None, as_stored: bool = False
) -> "Volume":
    """With three axes, also if it is a single slice."""
    import numpy as np

    from xrayfeed.generator.io.volumes import Raw, read_volume
    from xrayfeed.generator.scans.reading.scanners import slice_voxel_mm
    from xrayfeed.protocol.errors import InputError

    raw = None
    if shape or dtype:
        sides = numbers(shape or "", "--shape", "a raw volume's three sides, as Z,Y,X", [3])
        try:
            if not dtype or np.dtype(dtype).kind not in "uif":
                raise TypeError
        except (TypeError, SyntaxError, ValueError):
            raise InputError(
                f"--dtype takes a type such as uint16 or float32; got {dtype}"
            ) from None
        raw = Raw(tuple(map(int, sides)), dtype)
    volume = read_volume(path, raw=raw, as_stored=as_stored)
    if path.is_dir() and not volume.voxel_mm:
        volume = volume._replace(voxel_mm=slice_voxel_mm(path))
    return volume._replace(grey=volume.grey[None]) if volume.grey.ndim == 2 else volume
