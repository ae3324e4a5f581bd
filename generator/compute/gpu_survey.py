"""Asks NVIDIA's driver which GPUs there are. It needs only the standard library.

As a script, it prints that as JSON; or with `--extra`, the extra that those GPUs need.
"""

import ctypes
import json
import sys
from typing import Any, NamedTuple, Self

# Driver results that mean "no GPU here" and not "a GPU that is broken".
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_MAJOR, _MINOR = 75, 76

# For each major version of CUDA: its extra, and the least compute capability that it compiles for.
EXTRAS = {13: "cuda", 12: "cuda12"}
LEAST_CAPABILITY = {13: 75, 12: 50}


class Card(NamedTuple):
    name: str
    uuid: str
    # 75 stands for 7.5.
    capability: int


class Survey(NamedTuple):
    cards: tuple[Card, ...] = ()
    # The newest CUDA that the driver runs; 12020 stands for 12.2.
    driver: int = 0
    error: str = ""

    @classmethod
    def from_json(cls, text: str) -> Self:
        cards, driver, error = json.loads(text)
        return cls(tuple(Card(*each) for each in cards), driver, error)

    def toolkits(self) -> list[int]:
        """The major versions of CUDA that work with the driver and all cards, the newest first."""
        oldest = min(card.capability for card in self.cards)
        return [n for n in EXTRAS if n <= self.driver // 1000 and LEAST_CAPABILITY[n] <= oldest]


def survey() -> Survey:
    """This initialises CUDA, which a fork of this process can then no longer use."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Survey()
    count, version = ctypes.c_int(), ctypes.c_int()
    result = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if result not in (0, _STUB_LIBRARY, _NO_DEVICE):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(result, ctypes.byref(text))
        return Survey(error=f"error {result} ({(text.value or b'unknown').decode()})")
    driver.cuDriverGetVersion(ctypes.byref(version))
    return Survey(tuple(_card(driver, index) for index in range(count.value)), version.value)


def _card(driver: Any, index: int) -> Card:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetUuid(uuid, device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    return Card(name.value.decode(), uuid.raw.hex(), 10 * major.value + minor.value)


if __name__ == "__main__":
    found = survey()
    if "--extra" not in sys.argv:
        print(json.dumps(found))
    elif found.cards and found.toolkits():
        print(EXTRAS[found.toolkits()[0]])
