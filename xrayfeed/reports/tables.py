"""Tables for spreadsheets."""

import csv
from pathlib import Path
from typing import Any

from xrayfeed.protocol.support.files import atomic


def write_table(path: Path, rows: list[dict[str, Any]], guard: str = "'") -> None:
    """`guard` goes before a text that a spreadsheet would run as a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return guard + value if value.lstrip().startswith(tuple("=+-@")) else value
        return value if isinstance(value, int) else f"{value:.6g}"

    with (
        atomic(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        csv.writer(file).writerows([list(rows[0]), *(map(cell, row.values()) for row in rows)])
