"""Errors whose message is meant for the user: it names the cause and the way out.

A message names an argument as Python does, in backticks: `flats`, or `check=False`. The command
line rewrites these as its options.
"""

from collections.abc import Callable
from contextvars import ContextVar

# The command line sets this, to name its options where a message names arguments.
rewording: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)

_TRAINING = (
    "torch timm kornia safetensors segmentation_models_pytorch tensorboard jinja2 "
    "onnx onnxruntime onnxscript"
)
_EXTRAS = dict.fromkeys(_TRAINING.split(), "train") | {"ray": "ray"}


class XrayfeedError(Exception):
    """The command line prints these without a traceback."""


class InputError(XrayfeedError, ValueError):
    """A recipe, file or argument that cannot be used."""


class DeviceError(XrayfeedError, RuntimeError):
    """A GPU that was asked for, or is present, cannot be used."""


class OutOfMemoryError(DeviceError, MemoryError):
    """Not even one tuple fits in a device's memory."""


class WireError(XrayfeedError, RuntimeError):
    """A peer sent something unusable, reported an error or is gone."""


class MixedCodeError(WireError):
    """Two generators behind one stream make different tuples."""


class StreamTimeoutError(XrayfeedError, TimeoutError):
    """No generator delivered in time."""


def install_hint(error: Exception) -> str | None:
    """If a module of one of the extras is missing, how to get it."""
    name = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if name not in _EXTRAS:
        return None
    return f"{name} is missing; run `pip install 'xrayfeed[{_EXTRAS[name]}]'`"


def check_within(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise InputError(f"`{name}` must be from {least:g} to {most:g}, got {value}")
