"""Which devices there are to generate on."""

import ctypes
import importlib.util
import os
import re
from contextlib import suppress

from xrayfeed.protocol.errors import DeviceError, InputError

# Driver results that mean "no GPU here" and not "a GPU that is broken".
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_WAY_OUT = "to generate on the CPU instead, set XRAYFEED_DEVICE=cpu"


def requested_device(wanted: str) -> str:
    if wanted.lower() == "auto":
        wanted = os.environ.get("XRAYFEED_DEVICE") or "auto"
    plain = wanted.lower().replace(" ", "")
    if re.fullmatch(r"(cuda:)?\d+(,(cuda:)?\d+)*", plain):
        return ",".join(dict.fromkeys(f"cuda:{int(n)}" for n in re.findall(r"\d+", plain)))
    if plain not in ("auto", "cpu", "cuda"):
        raise InputError(
            f"the device must be auto, cpu, cuda, cuda:N or a list such as cuda:0,2; got {wanted}"
        )
    return plain


def choose_devices(wanted: str = "auto") -> list[str]:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N,N` into `["cpu"]` or a list of `cuda:N`.

    `auto` follows XRAYFEED_DEVICE, and otherwise takes every GPU. A GPU that is present but cannot
    be used is an error, since falling back would be far slower.
    """
    wanted = requested_device(wanted)
    gpus = [] if wanted == "cpu" else [f"cuda:{index}" for index in range(gpu_count())]
    if not gpus and not wanted.startswith("cuda"):
        return ["cpu"]
    chosen = gpus if wanted in ("auto", "cuda") else wanted.split(",")
    if not chosen or not set(chosen) <= set(gpus):
        raise DeviceError(
            f"{wanted} was asked for, but {len(gpus)} NVIDIA GPUs are visible; "
            "check nvidia-smi and CUDA_VISIBLE_DEVICES, or ask for cpu"
        )
    if importlib.util.find_spec("numba_cuda") is None:
        raise DeviceError(f"using the GPU needs `pip install 'xrayfeed[cuda]'`; {_WAY_OUT}")
    return chosen


def gpu_count() -> int:
    """Asks the driver itself, so that a GPU is noticed even without the CUDA extra."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    result = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if result not in (0, _STUB_LIBRARY, _NO_DEVICE):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(result, ctypes.byref(text))
        cause = (text.value or b"unknown").decode()
        raise DeviceError(f"the NVIDIA driver reports error {result} ({cause}); {_WAY_OUT}")
    return count.value


def gpu_index(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def gpu_used_bytes(device: str) -> int | None:
    """By all programs, or None where there is no GPU or it does not say."""
    if device == "cpu":
        return None
    from xrayfeed.generator.kernels.cuda import used_bytes

    # After an error every call fails, and the worker reports that error itself.
    with suppress(Exception):
        return used_bytes(gpu_index(device))
    return None


def describe(device: str, threads: int) -> str:
    if device == "cpu":
        return f"cpu ({threads} thread{'s' * (threads > 1)})"
    try:
        from xrayfeed.generator.kernels.cuda import gpu_name

        return f"{device} ({gpu_name(gpu_index(device))})"
    except Exception as error:
        raise DeviceError(f"{device} cannot be used: {error}; {_WAY_OUT}") from error
