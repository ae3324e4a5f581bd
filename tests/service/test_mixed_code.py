"""Pools that run different code behind one stream."""

from contextlib import ExitStack

import pytest

from support.fetching import reading
from support.processes import use_faulty_workers
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol.buffers import batch_allocator
from xrayfeed.protocol.errors import MixedCodeError


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """By the factor on their images. Each reports other code."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        use_faulty_workers(patch, tmp_path_factory.mktemp("faults"))
        made = {}
        for factor in ("1", "1.0", "1.001"):
            patch.setenv("IMAGE_FACTOR", factor)
            made[factor] = stack.enter_context(Pool(1, ["cpu"])).endpoint
        yield made


def test_other_code_that_makes_the_same_tuples_is_used(pools, tiny):
    with reading(tiny, [pools["1"], pools["1.0"]]) as reader:
        reader.read_until(lambda: len(reader.made_by) == 2)
        reader.read(10)


def test_other_tuples_end_the_stream_before_one_of_them_is_delivered(pools, tiny):
    with reading(tiny, [pools["1"], pools["1.001"]]) as reader:
        with pytest.raises(MixedCodeError, match=r"`image` differs by 0.1 %.*the same xrayfeed"):
            for _ in reader.batches:
                pass
        assert len(reader.made_by) == 1


def test_a_pool_that_replaces_another_is_compared_with_it(pools, tiny):
    with reading(tiny, [pools["1"]]) as reader:
        reader.read(3)
    reader.client.endpoints = [pools["1.001"]]
    with pytest.raises(MixedCodeError, match="run different code"):
        next(reader.client.fetch([(100, 2)], batch_allocator(tiny)))
