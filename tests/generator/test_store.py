import os

import numpy as np

from xrayfeed.generator.physics import store


def test_the_spectrum_cache_keeps_only_what_was_used_last(tmp_path, monkeypatch):
    monkeypatch.setenv("XRAYFEED_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "MOST_FILES", 5)
    computed = []

    def get(number):
        return store.stored(bytes([number]), lambda: computed.append(number) or np.array([number]))

    for number in range(1, 20):
        assert get(0) == 0 and get(number) == number
        # A file system's clock may be coarser than this loop.
        for path in (tmp_path / "spectra").iterdir():
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert len(list((tmp_path / "spectra").iterdir())) == 5 and computed == list(range(20))
    assert get(1) == 1 and computed[-1] == 1
