"""Arrays that take a second or more to compute, kept on disk."""

import hashlib
import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from xrayfeed.generator.compute import interruption
from xrayfeed.generator.compute.cache import cache_folder, read_cached, write_cached
from xrayfeed.protocol.layout import Array

# Of each kind. The widest range of voltages needs about 200 spectra.
MOST_FILES = 2048


def stored(kind: str, key: bytes, compute: Callable[[], Array]) -> Array:
    path = cache_folder() / kind / f"{hashlib.sha256(key).hexdigest()[:24]}.npy"
    if data := read_cached(path):
        # Marks it as used. A cache that is read-only cannot grow either.
        with suppress(OSError):
            os.utime(path)
        return np.asarray(np.load(io.BytesIO(data)))
    interruption.check()
    computed = compute()
    np.save(buffer := io.BytesIO(), computed)
    write_cached(path, buffer.getvalue())
    _drop_least_used(path.parent)
    return computed


def _drop_least_used(folder: Path) -> None:
    # Another process may be doing the same.
    with suppress(OSError):
        paths = list(folder.glob("[0-9a-f]*.npy"))
        if len(paths) > MOST_FILES:
            for path in sorted(paths, key=os.path.getmtime)[:-MOST_FILES]:
                path.unlink()
