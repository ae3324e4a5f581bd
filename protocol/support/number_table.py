"""Rows of numbers in a text file, as people, spreadsheets and programs save them."""

import re
import unicodedata
from collections.abc import Container
from pathlib import Path

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# A spreadsheet's error values start with the same sign.
_COMMENT = re.compile(r"#(?!n/a|div/0|\w+[!?])")


def read_rows(
    path: Path, widths: Container[int], wanted: str, most_mib: int
) -> tuple[list[str], list[list[str]]]:
    """The header, which is the last text before the numbers, and the rows, in lower case.

    A ValueError says what is wrong, with `wanted` for what a row holds.
    """
    if path.stat().st_size > most_mib * 2**20:
        raise ValueError(f"it is over {most_mib} MiB; give a text file with rows of {wanted}")
    try:
        text = unicodedata.normalize("NFKC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as CSV in UTF-8") from None
    header: list[str] = []
    rows: list[list[str]] = []
    fault = ""
    for number, line in enumerate(text.lower().splitlines(), 1):
        cells = _cells(line)
        numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        width = sum(numeric)
        if all(numeric[:width]) and width in ([len(rows[0])] if rows else widths):
            rows.append(cells[:width])
        elif width:
            fault = fault or f"line {number} should hold {wanted}, not {line.strip():.60}"
        elif not rows and (words := _cells(line.replace("#", ""))):
            # Numbers above the header were titles and settings, not a damaged first row.
            header, fault = words, ""
    if fault or not rows:
        raise ValueError(fault or f"it has no rows of {wanted}")
    return header, rows


def as_numbers(rows: list[list[str]]) -> list[list[float]]:
    return [[float(cell.replace(",", ".")) for cell in row] for row in rows]


def _cells(line: str) -> list[str]:
    """A comma separates only where nothing else does; otherwise it is a decimal comma."""
    line = _COMMENT.split(line)[0].replace("\u2212", "-")
    for separator in (r"[;\t|]", r"""["']\s*,|,\s*["']""", r",\s|\s,", r"(?<=\d)\s+(?=[\d+.-])"):
        if re.search(separator, line.strip()):
            break
    else:
        separator = ","
    cells = (cell.strip().strip("\"',").strip() for cell in re.split(separator, line))
    return [cell for cell in cells if cell]
