"""Several clients on one worker."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
import pytest

from support.fetching import fetch, reading
from support.processes import wait_until
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol import load_recipe

# One tuple of either takes minutes.
HEAVY = {
    "demo": {"scanner.rows": 1024, "scanner.columns": 1024, "scanner.pixel_mm": 0.1}
    | {"scanner.rays_per_side": 32},
    "demo-ct": {"scanner.views": 16383, "reconstruction.pixels": 2048},
}


@pytest.fixture(scope="module")
def pool():
    with Pool(1, ["cpu"]) as running:
        yield running


def status(pool):
    return pool.roster().workers[0]


def is_idle(pool):
    return psutil.Process(status(pool).pid).cpu_percent(0.3) < 10


@pytest.mark.parametrize("preset", HEAVY)
def test_a_heavy_recipe_holds_up_nobody_and_ends_when_its_client_leaves(pool, tiny, preset):
    with reading(load_recipe(preset), [pool.endpoint], 1) as compiled:
        compiled.read()
    _, opened = fetch(load_recipe(preset, HEAVY[preset]), [pool.endpoint], [(0, 1)], timeout_s=4)
    with ThreadPoolExecutor(1) as other, opened as batches:
        heavy = other.submit(next, batches)
        wait_until(lambda: not is_idle(pool))
        with reading(load_recipe(tiny, {"scanner.rows": len(preset)}), [pool.endpoint]) as reader:
            reader.read(5)
        assert isinstance(heavy.exception(), TimeoutError) and status(pool).busy_share > 0.5
    wait_until(lambda: is_idle(pool), 10)
    assert not status(pool).restarts and not status(pool).errors


def test_trainers_with_large_and_small_batches_get_equal_shares(pool):
    recipe, stop, clients = load_recipe("demo"), threading.Event(), []

    def read(size):
        client, opened = fetch(recipe, [pool.endpoint], ((size * n, size) for n in count()))
        clients.append(client)
        with opened as batches:
            next(each for each in batches if stop.is_set())

    def used_s():
        return [each.tally.sample_s + each.tally.render_s for each in clients]

    with ThreadPoolExecutor(3) as threads:
        readers = [threads.submit(read, size) for size in (256, 8, 2)]
        try:
            wait_until(lambda: len(clients) == 3 and all(used_s()), 200)
            before = used_s()
            time.sleep(4)
            shares = [now - then for now, then in zip(used_s(), before, strict=True)]
        finally:
            stop.set()
    assert not any(each.exception() for each in readers)
    # By requests in turn it would be 30. A busy machine delays the smallest client the most.
    assert max(shares) < 3 * min(shares)
