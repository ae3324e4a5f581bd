import errno
import os

import numpy as np
import pytest

from xrayfeed.generator.compute import store
from xrayfeed.generator.compute.jit import entry


def test_the_spectrum_cache_keeps_only_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("XRAYFEED_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "MOST_FILES", 5)
    computed = []

    def get(number):
        return store.stored(
            "spectra", bytes([number]), lambda: computed.append(number) or np.array([number])
        )

    for number in range(1, 20):
        assert get(0) == 0 and get(number) == number
        # A file system's clock may be coarser than this loop.
        for path in (tmp_path / "spectra").iterdir():
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert len(list((tmp_path / "spectra").iterdir())) == 5 and computed == list(range(20))
    assert get(1) == 1 and computed[-1] == 1


DAMAGES = {
    "zeros": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "cut": lambda data: data[:-9],
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_spectrum_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XRAYFEED_CACHE", str(tmp_path))
    store.stored("spectra", b"", lambda: np.ones(999))
    [path] = (tmp_path / "spectra").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert (
        store.stored("spectra", b"", lambda: np.ones(999)).sum()
        == store.stored("spectra", b"", None).sum()
        == 999
    )


def add_one(values):
    values[0] += 1


def compilations():
    kernel, values = entry(add_one), np.zeros(1)
    kernel(values)
    assert values == 1
    return sum(kernel.stats.cache_misses.values())


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_kernel_is_compiled_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XRAYFEED_CACHE", str(tmp_path))
    assert [compilations(), compilations()] == [1, 0]
    [path] = tmp_path.glob("kernels-*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_a_read_only_cache_is_used(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setenv("XRAYFEED_CACHE", str(tmp_path))
    compilations()
    # Permissions would not stop root.
    for name in ("mkdir", "utime", "open"):
        monkeypatch.setattr(os, name, refuse)
    assert compilations() == 0
    assert store.stored("spectra", b"", lambda: np.ones(3)).sum() == 3
