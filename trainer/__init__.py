"""The PyTorch side: the stream, networks, training and evaluation."""

from xrayfeed.trainer.stream import TupleStream

__all__ = ["TupleStream"]
