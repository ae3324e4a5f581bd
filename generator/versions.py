"""A name for the code that makes tuples."""

import hashlib
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from xrayfeed import protocol

# Their tables or their arithmetic end up in tuples.
_LIBRARIES = "numba", "numpy", "scikit-image", "scipy", "spekpy", "trimesh", "xraylib"
GPU_LIBRARIES = "numba-cuda", "cuda-bindings", "cuda-toolkit", "cupy-cuda13x", "cupy-cuda12x"


@cache
def code_digest() -> str:
    """Equal for installations that have the same source and the same libraries."""
    folders = Path(__file__).parent, Path(protocol.__file__).parent
    source = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(source) + versions(*_LIBRARIES).encode()).hexdigest()[:16]


def versions(*names: str) -> str:
    """Of those that are installed."""
    found = (next(iter(distributions(name=name)), None) for name in names)
    return ", ".join(f"{each.name} {each.version}" for each in found if each)
