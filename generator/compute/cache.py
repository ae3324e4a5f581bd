"""The cache's folder. A file in it that is damaged, or cannot be written, only costs time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from xrayfeed.protocol.support.files import atomic

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("XRAYFEED_CACHE") or platformdirs.user_cache_path("xrayfeed"))


def read_cached(path: Path) -> bytes | None:
    with suppress(OSError):
        whole = path.read_bytes()
        if hashlib.sha256(data := whole[:-_DIGEST_BYTES]).digest() == whole[-_DIGEST_BYTES:]:
            return data
    return None


def write_cached(path: Path, data: bytes) -> None:
    with suppress(OSError), atomic(path) as draft:
        draft.write_bytes(data + hashlib.sha256(data).digest())
