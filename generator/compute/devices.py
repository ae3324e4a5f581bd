"""Which devices there are to generate on."""

import logging
import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from xrayfeed.generator.compute import gpu_survey
from xrayfeed.generator.compute.gpu_survey import EXTRAS, Survey
from xrayfeed.protocol.errors import DeviceError, InputError

USE_THE_CPU = "to generate on the CPU instead, set XRAYFEED_DEVICE=cpu"
# A container sees this even if it was given no GPU.
_KERNEL_DRIVER = Path("/proc/driver/nvidia")

_log = logging.getLogger("xrayfeed")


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


def choose_devices(wanted: str = "auto", *, for_this_process: bool = False) -> list[str]:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N,N` into `["cpu"]` or a list of `cuda:N`.

    `auto` follows XRAYFEED_DEVICE, and otherwise takes every GPU. A GPU that is present but cannot
    be used is an error, since falling back would be far slower. CUDA is initialised here only
    `for_this_process`.
    """
    wanted = requested_device(wanted)
    found = Survey() if wanted == "cpu" else survey(for_this_process)
    gpus = [f"cuda:{index}" for index in range(len(found.cards))]
    if not gpus and not wanted.startswith("cuda"):
        return ["cpu"]
    chosen = gpus if wanted in ("auto", "cuda") else wanted.split(",")
    if not chosen or not set(chosen) <= set(gpus):
        raise DeviceError(
            f"{wanted} was asked for, but {len(gpus)} NVIDIA GPUs are visible; check nvidia-smi "
            "and CUDA_VISIBLE_DEVICES, start a container with --gpus all, or ask for cpu"
        )
    _check_toolkit(found._replace(cards=tuple(found.cards[gpu_index(each)] for each in chosen)))
    return chosen


def log_choice(devices: list[str]) -> None:
    """It is a warning where the machine seems to be meant for a GPU, and none was found."""
    is_fallback = devices == ["cpu"] and requested_device("auto") == "auto"
    if is_fallback and (installed_toolkit() or _KERNEL_DRIVER.exists()):
        _log.warning(
            "generating on the CPU, since no NVIDIA GPU is visible; check nvidia-smi, start a "
            "container with --gpus all, or set XRAYFEED_DEVICE=cpu if you want the CPU"
        )
    else:
        _log.info("generating on %s", ", ".join(devices))


def survey(for_this_process: bool = False) -> Survey:
    """Asks the driver itself, so that a GPU is noticed even without a CUDA extra."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = gpu_survey.survey() if for_this_process else _survey_by_a_child(visible)
    if found.error:
        raise DeviceError(
            f"the NVIDIA driver reports {found.error}; check nvidia-smi, and do not use CUDA "
            f"before a fork; {USE_THE_CPU}"
        )
    return found


def gpu_count() -> int:
    return len(survey().cards)


@cache
def _survey_by_a_child(visible_devices: str | None) -> Survey:
    """Leaves this process free of CUDA, so that its forks can still use it."""
    command = [sys.executable, "-I", "-S", gpu_survey.__file__]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ran.returncode:
        return Survey(error=f"nothing, and ends its caller with exit code {ran.returncode}")
    return Survey.from_json(ran.stdout)


def installed_toolkit() -> int | None:
    """The major version of CUDA that the installed extra brought."""
    try:
        version("numba-cuda")
        return int(version("cuda-bindings").partition(".")[0])
    except PackageNotFoundError:
        return None


def _check_toolkit(found: Survey) -> None:
    usable, installed = found.toolkits(), installed_toolkit()
    if installed in usable:
        return
    oldest = min(found.cards, key=lambda card: card.capability)
    facts = (
        f"{oldest.name} (compute capability {oldest.capability / 10}, with a driver for "
        f"CUDA {found.driver // 1000}.{found.driver % 1000 // 10})"
    )
    if not usable:
        raise DeviceError(
            f"{facts} cannot be used: xrayfeed needs compute capability 5.0 and a driver for "
            f"CUDA 12, or later ones; {USE_THE_CPU}"
        )
    place = f" in a new environment, since this one has CUDA {installed}" if installed else ""
    raise DeviceError(
        f"{facts} needs `pip install 'xrayfeed[{EXTRAS[usable[0]]}]'`{place}; {USE_THE_CPU}"
    )


def gpu_index(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def gpu_used_bytes(device: str) -> int | None:
    """By all programs, or None where there is no GPU or it does not say."""
    if device == "cpu":
        return None
    from xrayfeed.generator.compute.cuda import memory_bytes

    # After an error every call fails, and the worker reports that error itself.
    with suppress(Exception):
        return memory_bytes(gpu_index(device))[0]
    return None


def describe(device: str, threads: int) -> str:
    if device == "cpu":
        return f"cpu ({threads} thread{'s' * (threads > 1)})"
    try:
        from xrayfeed.generator.compute.cuda import gpu_name

        return f"{device} ({gpu_name(gpu_index(device))})"
    except Exception as error:
        raise DeviceError(f"{device} cannot be used: {error}; {USE_THE_CPU}") from error
