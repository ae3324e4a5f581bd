"""Errors whose message is meant for the user: it names the cause and the way out."""


class XrayfeedError(Exception):
    """The command line prints these without a traceback."""


class InputError(XrayfeedError, ValueError):
    """A recipe, file or argument that cannot be used."""


class DeviceError(XrayfeedError, RuntimeError):
    """A GPU that was asked for, or is present, cannot be used."""


class WireError(XrayfeedError, RuntimeError):
    """A peer sent something unusable, reported an error or is gone."""


class StreamTimeoutError(XrayfeedError, TimeoutError):
    """No generator delivered in time."""
