"""Where a stream's batches come from. The trainer's only use of the generator is here."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from xrayfeed.protocol.buffers import batch_allocator
from xrayfeed.protocol.errors import DeviceError, InputError
from xrayfeed.protocol.layout import Batch, check_range, layout
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire.client import Client
from xrayfeed.protocol.wire.keys import KeyPath, find_key

if TYPE_CHECKING:
    from xrayfeed.generator.service.pool import Pool
    from xrayfeed.generator.source import TupleSource

Tensors = dict[str, torch.Tensor]
Ranges = Iterable[tuple[int, int]]
Batches = Generator[tuple[int, Tensors], None, None]


def _empty(job: Job, count: int, **where: Any) -> Tensors:
    return {
        name: torch.empty((count, *field.shape), dtype=getattr(torch, field.dtype), **where)
        for name, field in layout(job.recipe).items()
    }


def _tensors(batch: Batch) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def landing_device(wanted: torch.device | str) -> torch.device:
    try:
        device = torch.device(wanted)
    except RuntimeError:
        raise InputError(f"the device must be cpu, cuda or cuda:N, got {wanted}") from None
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise DeviceError(
            f"{device} was asked for, but PyTorch sees {torch.cuda.device_count()} GPUs; "
            "check nvidia-smi and that PyTorch was built with CUDA, or ask for cpu"
        )
    try:
        return torch.ones(1, device=device).add_(1).device
    except RuntimeError as error:
        raise DeviceError(
            f"PyTorch {torch.__version__} cannot use {device} ({str(error).splitlines()[0]}); "
            "an older card or driver needs a build of PyTorch for CUDA 12, or ask for cpu"
        ) from None


def training_device(wanted: str) -> torch.device:
    """`auto` is the GPU if there is one. If PyTorch cannot use it, that is an error.

    Under torchrun, each rank of a machine takes the next GPU.
    """
    from xrayfeed.generator.compute.devices import gpu_count, requested_device

    wanted, rank = requested_device(wanted), int(os.environ.get("LOCAL_RANK", 0))
    if wanted == "cpu" or (wanted == "auto" and not gpu_count()):
        return torch.device("cpu")
    if wanted in ("auto", "cuda"):
        return landing_device(f"cuda:{rank}")
    if rank >= len(listed := wanted.split(",")):
        raise DeviceError(f"each rank needs a GPU of its own, and {wanted} are too few; list more")
    return landing_device(listed[rank])


def _generator_devices(landing: torch.device, for_this_process: bool) -> list[str]:
    """Generators share the GPU that batches land on, so that each rank keeps to its own."""
    from xrayfeed.generator.compute.devices import choose_devices, log_choice

    devices = choose_devices(for_this_process=for_this_process)
    devices = [str(landing)] if str(landing) in devices else devices
    log_choice(devices[:1] if for_this_process else devices)
    return devices


class Remote:
    """Workers behind ZeroMQ: a running service, or, given no endpoints, a pool of its own."""

    def __init__(
        self,
        job: Job,
        seed: int,
        device: torch.device,
        workers: int | None,
        endpoints: Sequence[str] | None,
        timeout_s: float,
        key: KeyPath | None,
    ) -> None:
        self.pool: Pool | None = None
        if endpoints is None:
            from xrayfeed.generator.service import pool

            devices = _generator_devices(device, for_this_process=False)
            self.pool = pool.Pool(workers or pool.DEFAULT_WORKERS, devices)
            self._client = Client(job, seed, [self.pool.endpoint], timeout_s)
        else:
            self._client = Client(job, seed, endpoints, timeout_s, find_key(key))
        self._device = device
        self.tuples_by_worker = self._client.tally.tuples_by_worker

    def batches(self, ranges: Ranges) -> Batches:
        job = self._client.job
        if self._device.type == "cuda":
            # Tuples go straight into pinned memory, from where the GPU fetches them on its own.
            return self._client.fetch(ranges, lambda count: _empty(job, count, pin_memory=True))
        allocate = batch_allocator(job.recipe)
        return self._client.fetch(ranges, lambda count: _tensors(allocate(count)))

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"pool": None}


class Local:
    """Generates in this process. On a GPU, the kernel writes straight into the batch's tensors."""

    def __init__(self, job: Job, seed: int, device: torch.device) -> None:
        self._job, self._seed, self._device = job, int(seed), device
        self._made: TupleSource | None = None
        self.tuples_by_worker: Counter[str] = Counter()

    def batches(self, ranges: Ranges) -> Batches:
        source, allocate = self._source(), batch_allocator(self._job.recipe)
        for start, count in ranges:
            check_range(self._job.recipe, self._seed, start, count)
            if source.device != "cpu" and source.device == str(self._device):
                batch = _empty(self._job, count, device=self._device)
                handle = torch.cuda.current_stream(self._device).cuda_stream
                source.generate_into(self._seed, start, count, batch, handle)
            else:
                source.begin(self._seed, start, arrays := allocate(count))()
                batch = _tensors(arrays)
            self.tuples_by_worker[f"this process on {source.description}"] += count
            yield start, batch

    def close(self) -> None:
        self._made = None

    def _source(self) -> "TupleSource":
        from xrayfeed.generator.source import TupleSource

        if self._made is None:
            devices = _generator_devices(self._device, for_this_process=True)
            self._made = TupleSource(self._job, devices[0])
        return self._made

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_made": None}
