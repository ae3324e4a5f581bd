"""The options that say how to read a scan, real radiographs or a volume."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from xrayfeed.protocol.errors import InputError

Reading = dict[str, Any]
"""The options that were given, as arguments of the library."""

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
    "binning": Annotated[int | None, Option(help="Average this many pixels, or voxels, a side.")],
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


def remark_lines(remarks: Iterable[str]) -> list[str]:
    return [f"Note: {remark}" for remark in remarks]


def numbers(text: str, option: str, wanted: str, counts: Iterable[int]) -> list[float]:
    """An option's numbers, with commas or an x between them."""
    try:
        found = [float(each) for each in text.lower().replace("x", ",").split(",")]
    except ValueError:
        found = []
    if len(found) not in counts or not all(map(math.isfinite, found)):
        raise InputError(f"{option} takes {wanted}; got {text}")
    return found


def raw_shape(text: str | None) -> list[int] | None:
    wanted = "a raw volume's three sides, as Z,Y,X"
    return list(map(int, numbers(text, "--shape", wanted, [3]))) if text else None
