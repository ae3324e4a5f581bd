"""The PyTorch side: the stream, networks, training and evaluation."""

from xrayfeed.protocol.errors import install_hint

try:
    from xrayfeed.trainer.data.stream import TupleStream
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(install_hint(error) or error.msg, name=error.name) from None

__all__ = ["TupleStream"]
