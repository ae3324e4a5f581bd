"""Which of a folder's images are projections, darks and flats."""

import glob
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from xrayfeed.generator.io.images import image_files, is_image
from xrayfeed.generator.io.series import series_name, without_previews
from xrayfeed.generator.scans.reading.references import confirmed, named_kind
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.schema.scans import ScanSettings

_VIEWS = re.compile(r"proj|tomo|radio|images")
# More files than this, named alike, are a scan of a product called chocolate_dark.
_MOST_REFERENCES = 64


class Sorted(NamedTuple):
    views: list[Path]
    darks: list[Path]
    flats: list[Path]
    others: list[Path]


def sort_folder(
    folder: Path, one_series: bool, given: ScanSettings | None = None, prefix: str = ""
) -> Sorted:
    """A scan's projections are `one_series`, whose names differ only in their numbers.

    The darks and flats that are `given` take the place of the folder's.
    """
    patterns = {"darks": given and given.darks, "flats": given and given.flats}
    own = {kind: matching(pattern) for kind, pattern in patterns.items() if pattern}
    taken = {path.resolve() for paths in own.values() for path in paths}
    inner = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")

    def listed(path: Path) -> list[Path]:
        return [file for file in image_files(path) if not taken or file.resolve() not in taken]

    files = listed(folder)
    inside = [
        file
        for path in inner
        if _VIEWS.search(path.name.lower()) and not named_kind(path.name)
        for file in listed(path)
    ]
    named = {path: kind for path in files if (kind := named_kind(path.stem))}
    if one_series and len(largest := _largest_series(files)) > max(_MOST_REFERENCES, len(inside)):
        named = {p: kind for p, kind in named.items() if series_name(p) != series_name(largest[0])}
    named |= {
        file: kind for path in inner if (kind := named_kind(path.name)) for file in listed(path)
    }
    plain = [path for path in files if path not in named]
    found = confirmed(named, max(inside, plain, key=len), one_series, list(own))
    darks, flats = (
        own.get(kind) or [path for path in found if found[path] == kind] for kind in patterns
    )
    rest = [path for path in files if path not in found]
    left = [path for path in named if path.parent != folder and path not in found]
    if len(inside) > len(rest):
        return Sorted(inside, darks, flats, rest + left)
    views = rest
    if one_series:
        views = _largest_series([path for path in rest if path.name.startswith(prefix)] or rest)
    return Sorted(views, darks, flats, [*natsorted(set(rest) - set(views)), *inside, *left])


def _largest_series(files: list[Path]) -> list[Path]:
    files = without_previews(files)
    most = [name for name, _ in Counter(map(series_name, files)).most_common(1)]
    return [path for path in files if series_name(path) in most]


def matching(pattern: str) -> list[Path]:
    """A file, a folder's images, or the images that a pattern such as `dark*.tif` names."""
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    names = map(Path, glob.glob(str(path)))  # noqa: PTH207, since the pattern may be absolute
    found = image_files(path) if path.is_dir() else sorted(filter(is_image, names))
    if not found:
        raise InputError(f"there are no images at {pattern}")
    return found
