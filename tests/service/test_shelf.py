import threading

import pytest

from support.processes import wait_until
from xrayfeed.generator.service import shelf as module
from xrayfeed.generator.service.shelf import Shelf
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.job import Job


@pytest.fixture
def recipes(tiny):
    return [Job.load(load_recipe(tiny, {"scanner.rows": n})).recipe_json for n in range(1, 5)]


def loaded(shelf, recipe):
    wait_until(lambda: isinstance(shelf.get(recipe, []), TupleSource), 200)
    return shelf.get(recipe, [])


@pytest.mark.parametrize("limit", ["MOST_RECIPES", "MOST_MODEL_BYTES"])
def test_what_was_used_longest_ago_makes_room(recipes, monkeypatch, limit):
    shelf = Shelf("cpu", 1)
    a = loaded(shelf, recipes[0])
    monkeypatch.setattr(module, limit, 3 if limit == "MOST_RECIPES" else 3 * a.model_bytes)
    b, c = (loaded(shelf, recipe) for recipe in recipes[1:3])
    assert loaded(shelf, recipes[0]) is a
    loaded(shelf, recipes[3])
    assert len(shelf) == 3
    assert shelf.get(recipes[0], []) is a and shelf.get(recipes[2], []) is c
    assert loaded(shelf, recipes[1]) is not b


def test_a_slow_load_holds_up_no_loaded_recipe_and_queues_no_other(recipes, monkeypatch):
    shelf, go_on = Shelf("cpu", 1), threading.Event()
    a = loaded(shelf, recipes[0])
    monkeypatch.setattr(module, "TupleSource", lambda *given: go_on.wait() and TupleSource(*given))
    try:
        assert [shelf.get(recipe, []).type for recipe in recipes[1:]] == ["loading"] * 3
        assert shelf.get(recipes[0], []) is a and len(shelf) == 2
    finally:
        go_on.set()
    assert loaded(shelf, recipes[3]).recipe.scanner.rows == 4
