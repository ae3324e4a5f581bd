"""The command that says what a scan, a settings file, a volume or a model holds."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import xrayfeed
from xrayfeed.cli import options, reading as read
from xrayfeed.reports.text import table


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
    found = xrayfeed.inspect(path, shape=read.raw_shape(shape), dtype=dtype, **reading)
    facts = {"kind": found.kind, **found.facts}
    lines = table((k, _text(v)) for k, v in facts.items() if v is not None and k != "materials")
    if "materials" in facts:
        lines += options.material_lines(facts["materials"])
    options.report(
        facts | {"remarks": found.remarks}, lines + read.remark_lines(found.remarks), as_json
    )


def _text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " x ".join(map(_text, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)
