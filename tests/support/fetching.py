from contextlib import closing, contextmanager
from functools import partial
from itertools import count, islice

import numpy as np

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.layout import empty_batch
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire.client import Client


def fetch(recipe, endpoints, ranges, timeout_s=120, key=None):
    client = Client(Job.load(recipe), 0, endpoints, timeout_s, key)
    return client, closing(client.fetch(ranges, partial(empty_batch, recipe)))


class Reader:
    """Reads on and on, and compares each batch with one from this process, on the same device."""

    def __init__(self, client, batches, size):
        self.made_by, self.tuples = client.tally.tuples_by_worker, 0
        self.client, self.batches, self._size, self._source = client, batches, size, None

    def read(self, batches=1):
        for start, batch in islice(self.batches, batches):
            assert start == self.tuples
            self._source = self._source or TupleSource(self.client.job, self._device())
            expected = self._source.generate(0, start, self._size)
            assert all(np.array_equal(batch[name], array) for name, array in expected.items())
            self.tuples += self._size

    def _device(self):
        [device] = {name.partition(" on ")[2].split()[0] for name in list(self.made_by)}
        return device

    def read_until(self, condition):
        while not condition():
            self.read()


@contextmanager
def reading(recipe, endpoints, size=16, **options):
    client, opened = fetch(recipe, endpoints, ((size * n, size) for n in count()), **options)
    with opened as batches:
        yield Reader(client, batches, size)
