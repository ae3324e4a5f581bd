"""Files whose names differ only in their numbers."""

import re
from pathlib import Path

from xrayfeed.generator.io import pictures


def series_name(path: Path) -> str:
    return re.sub(r"\d+", "0", path.stem.lower())


def places_in_series(paths: list[Path]) -> list[int] | None:
    """Each file's place, from the last number in its name."""
    found = [re.findall(r"\d+", path.stem) for path in paths]
    if not all(found) or len({tuple(each[:-1]) for each in found}) > 1:
        return None
    return [int(each[-1]) - int(found[0][-1]) for each in found]


def without_previews(paths: list[Path]) -> list[Path]:
    """Some scanners save each image a second time, as a picture under the same name."""
    originals = {path.stem for path in paths if path.suffix.lower() not in pictures.SUFFIXES}
    return [
        p for p in paths if p.stem not in originals or p.suffix.lower() not in pictures.SUFFIXES
    ]
