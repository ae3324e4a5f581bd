"""A real worker whose tuples cost nothing: it sends whatever its memory holds."""

from xrayfeed.generator.compute.rendering import nothing_to_wait_for
from xrayfeed.generator.service.process import main
from xrayfeed.generator.source import TupleSource


def begin(self, seed, start, batch):
    # Once for each block. Memory that was never written is one page of zeros, and quick to copy.
    if not batch["image"].flat[-1]:
        for array in batch.values():
            array.fill(1)
    return nothing_to_wait_for


TupleSource.begin = begin
main()
