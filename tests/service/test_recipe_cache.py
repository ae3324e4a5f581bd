import threading

import pytest

from support.processes import wait_until
from xrayfeed.generator.compute import interruption
from xrayfeed.generator.service import recipe_cache, runner
from xrayfeed.generator.service.activity import Activity
from xrayfeed.generator.service.recipe_cache import RecipeCache
from xrayfeed.generator.service.runner import Runner, Services
from xrayfeed.generator.service.scheduler import Scheduler
from xrayfeed.generator.service.sessions import Session
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.job import Job

CLIENT = Session(0, 0, None)


@pytest.fixture
def recipes(tiny):
    return [Job.load(load_recipe(tiny, {"scanner.rows": n})).recipe_json for n in range(1, 5)]


@pytest.fixture
def cache():
    return RecipeCache(Services("cpu", 1, Scheduler(), Activity(), None))


def loaded(cache, recipe):
    wait_until(lambda: isinstance(cache.get(recipe, [], CLIENT), Runner), 200)
    return cache.get(recipe, [], CLIENT)


@pytest.mark.parametrize("limit", ["MOST_RECIPES", "MOST_MODEL_BYTES"])
def test_what_was_used_longest_ago_makes_room(cache, recipes, monkeypatch, limit):
    threads, a = set(threading.enumerate()), loaded(cache, recipes[0])
    size = a.loaded.result().model_bytes
    monkeypatch.setattr(recipe_cache, limit, 3 if limit == "MOST_RECIPES" else 3 * size)
    b, c = (loaded(cache, recipe) for recipe in recipes[1:3])
    assert loaded(cache, recipes[0]) is a
    loaded(cache, recipes[3])
    assert len(cache) == 3
    assert cache.get(recipes[0], [], CLIENT) is a and cache.get(recipes[2], [], CLIENT) is c
    assert loaded(cache, recipes[1]) is not b
    wait_until(lambda: len(set(threading.enumerate()) - threads) == 2 * 3)


def test_a_slow_load_holds_up_no_other_and_ends_when_its_client_leaves(cache, recipes, monkeypatch):
    leaver, ended = Session(0, 0, None), threading.Event()

    def load(job, *where):
        try:
            while job.recipe.scanner.rows == 1 and not ended.wait(0.01):
                interruption.check()
        finally:
            if job.recipe.scanner.rows == 1:
                ended.set()
        return TupleSource(job, *where)

    monkeypatch.setattr(runner, "TupleSource", load)
    monkeypatch.setattr(runner, "_ASKED_LATELY_S", 0)
    assert cache.get(recipes[0], [], leaver).type == "loading"
    assert loaded(cache, recipes[1]) and not ended.is_set()
    leaver.is_open = False
    wait_until(lambda: len(cache) == 1)
    assert loaded(cache, recipes[0]).loaded.result().recipe.scanner.rows == 1
