"""`labels.csv`, as spreadsheets and people write it."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from xrayfeed.protocol.errors import InputError

_MAX_BYTES = 2**26
_ALIASES = {
    "filename": "file",
    "file_name": "file",
    "image": "file",
    "path": "file",
    "class": "label",
    "object_id": "object",
}


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def read_table(path: Path, column: str) -> list[Row]:
    """The rows under the first line that has the headings `file` and `column`."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over 64 MiB; give a row for each file, with its label")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    for number, line in enumerate(lines[:100]):
        for separator in ",;\t|":
            header = [_heading(cell) for cell in line.split(separator)]
            if "file" in header and column in header:
                if max(header.count("file"), header.count(column)) > 1:
                    raise InputError(f"{path} has two columns for file or for {column}; keep one")
                return _rows(path, lines, number, separator, header)
    raise InputError(f"{path} needs a line of headings with file and {column}")


def _heading(cell: str) -> str:
    word = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", cell).lower()).strip("_")
    return _ALIASES.get(word, word)


def _rows(path: Path, lines: list[str], top: int, separator: str, header: list[str]) -> list[Row]:
    rows, reader = [], csv.reader(lines[top + 1 :], delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells, line = [cell.strip() for cell in row], top + 1 + reader.line_num
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: there are more cells than headings; put quotes around a "
                    f"value that holds {separator!r}"
                )
            is_heading = list(map(_heading, cells)) == header
            is_comment = any(cells) and cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not is_heading and not is_comment:
                rows.append(Row(line, dict(zip(header, cells + [""] * len(header), strict=False))))
    except csv.Error as error:
        raise InputError(f"{path}, line {top + 1 + reader.line_num}: {error}") from None
    if not rows:
        raise InputError(f"{path} has no rows under its headings")
    return rows
