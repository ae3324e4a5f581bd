"""The scheduler's shares, on a clock that the test turns."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

from xrayfeed.generator.service import scheduler
from xrayfeed.generator.service.scheduler import Scheduler, Task
from xrayfeed.generator.service.sessions import Session

CLIENTS = st.lists(st.tuples(st.integers(1, 2000), st.floats(1e-4, 0.05)), min_size=2, max_size=5)


class Recipe:
    def __init__(self, tuple_s):
        self.tuple_s = tuple_s


def submit(turns, session, recipe, count):
    turns.submit(Task(session, recipe, SimpleNamespace(count=count), Future()))


@given(clients=CLIENTS)
def test_clients_get_equal_time_whatever_their_batches_and_recipes(clients):
    clock, turns = SimpleNamespace(now_s=0.0), Scheduler()
    used_s, recipes = {}, [Recipe(tuple_s) for _, tuple_s in clients]
    for (count, _), recipe in zip(clients, recipes, strict=True):
        submit(turns, session := Session(0, 0, None), recipe, count)
        used_s[session] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
        while clock.now_s < 1:
            [recipe] = [each for each in recipes if turns._next(each)]
            part = turns.begin(recipe, 1 / recipe.tuple_s, 1)
            clock.now_s += (part.rows.stop - part.rows.start) * recipe.tuple_s
            used_s[part.task.session] += turns.finish(part)
            if part.rows.stop == part.task.request.count:
                submit(turns, part.task.session, recipe, part.rows.stop)
    # The first part was sized for a client that is alone.
    assert max(used_s.values()) - min(used_s.values()) < 0.16
