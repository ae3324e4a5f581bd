"""Keeps compiled kernels in xrayfeed's cache, and leaves the user's own Numba alone.

Numba's own files would not do: it trusts a damaged one, passes over a folder that is read-only, and
misses a change to a function in another file.
"""

import hashlib
import inspect
import pickle
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any, Self

from xrayfeed.generator.compute.cache import cache_folder, read_cached, write_cached

_IMPORTED = re.compile(r"^from (xrayfeed[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def keep_on_disk(dispatcher: Any, numba_cache: Any) -> Any:
    """`numba_cache` is Numba's cache class for the dispatcher's device."""
    kept = _with_own_folder(numba_cache)(dispatcher.py_func)
    kept._cache_file = _Files(Path(kept.cache_path), kept._cache_file)
    dispatcher._cache = kept
    return dispatcher


@cache
def _with_own_folder(numba_cache: Any) -> Any:
    located = type("Located", (numba_cache._impl_class,), {"_locator_classes": [_Locator]})
    return type("Kept", (numba_cache,), {"_impl_class": located})


class _Locator:
    """What Numba asks about where a function's code goes."""

    def __init__(self, function: Any) -> None:
        self._module = function.__module__
        self._py_file, self._line = inspect.getfile(function), function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Any, _: str) -> Self:
        return cls(function)

    def get_cache_path(self) -> str:
        return str(cache_folder() / f"kernels-{_source_digest(self._module)}")

    def ensure_cache_path(self) -> None:
        """Writing makes the folder."""

    def get_source_stamp(self) -> str:
        return hashlib.sha256(Path(self._py_file).read_bytes()).hexdigest()

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Files:
    """A file for each signature and processor, with no index that processes could race for."""

    def __init__(self, folder: Path, numbas: Any) -> None:
        self._folder, self._dump = folder, numbas._dump
        self._name = numbas._index_name.removesuffix(".nbi")
        self._stamp = f"{numbas._version} {numbas._source_stamp}"

    def load(self, key: Any) -> Any:
        data = read_cached(self._path(key))
        stored_key, code = pickle.loads(data) if data else (None, None)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        write_cached(self._path(key), self._dump((key, code)))

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(f"{self._stamp} {key}".encode()).hexdigest()[:16]
        return self._folder / f"{self._name}-{digest}"


@cache
def _source_digest(module: str) -> str:
    """Of a module and all of ours that it imports, since any of them can end up in its kernels."""
    sources, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) in sys.modules and name not in sources:
            sources[name], imported = _source_and_imports(name)
            waiting += imported
    return hashlib.sha256("".join(map(sources.__getitem__, sorted(sources))).encode()).hexdigest()[
        :16
    ]


@cache
def _source_and_imports(module: str) -> tuple[str, list[str]]:
    source = Path(inspect.getfile(sys.modules[module])).read_text("utf-8")
    imported = [
        each
        for package, names in _IMPORTED.findall(source)
        for each in (package, *(f"{package}.{name}" for name in re.findall(r"\w+", names)))
    ]
    return source, imported
