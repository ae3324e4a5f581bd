"""The processes that train together under torchrun. A process on its own is one rank of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed

from xrayfeed.protocol.errors import WireError

# The others wait while the first rank makes and scores the validation set.
_VALIDATION_S = 3600


def in_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank_and_count() -> tuple[int, int]:
    if in_group():
        return distributed.get_rank(), distributed.get_world_size()
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


@contextmanager
def joined(device: torch.device, timeout_s: float) -> Iterator[None]:
    """The process group that torchrun has prepared, if any."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if rank_and_count()[1] == 1:
        yield
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(seconds=timeout_s + _VALIDATION_S))
    yield
    # Not after an error, when it could wait for ranks that are gone.
    distributed.destroy_process_group()


def largest(*values: float) -> list[float]:
    """Each value's maximum over the ranks. It goes through the CPU, so no GPU has to wait."""
    if not in_group():
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64)
    try:
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
    except RuntimeError:
        raise WireError("another rank has ended; its output says why") from None
    return tensor.tolist()


def from_first(data: bytes) -> bytes:
    """The first rank's bytes; the others give none. PyTorch's own way would use pickle."""
    [length] = largest(len(data))
    return bytes(map(int, largest(*data.ljust(int(length), b"\0"))))
