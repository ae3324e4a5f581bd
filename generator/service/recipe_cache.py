"""The recipes that a worker has loaded."""

from collections import OrderedDict
from collections.abc import Sequence

from xrayfeed.generator.service.runner import Runner, Services
from xrayfeed.generator.service.sessions import Session
from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.recipes.job import Job, sha256
from xrayfeed.protocol.recipes.loading import parse_recipe_json
from xrayfeed.protocol.recipes.recipe import Recipe, models_of
from xrayfeed.protocol.wire.messages import Readiness

MOST_RECIPES = 16
MOST_MODEL_BYTES = 2**33
# Preparing a large model takes several times its size in memory.
MOST_PREPARING = 4


class RecipeCache:
    """Each recipe loads in a thread of its own, so that a new trainer holds up no other."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._runners: OrderedDict[str, Runner] = OrderedDict()

    def __len__(self) -> int:
        return sum(not runner.loaded.cancelled() for runner in list(self._runners.values()))

    def get(
        self, recipe_json: str, model_files: Sequence[bytes], session: Session
    ) -> Runner | Readiness:
        """What makes the recipe's tuples, or why there is none yet. A failed load raises, once."""
        runner = self._runners.get(recipe_json)
        if runner is None or runner.loaded.cancelled():
            recipe = _parse(recipe_json)
            preparing = sum(each.is_preparing for each in self._runners.values())
            if preparing >= MOST_PREPARING or not self._make_room(1):
                return Readiness(type="loading")
            files = {sha256(data): data for data in model_files}
            if any(model.sha256 and model.sha256 not in files for model in models_of(recipe)):
                if files:
                    raise WireError("the models that were sent are not those that the recipe names")
                return Readiness(type="need_models")
            runner = Runner(Job(recipe, files), self._services, session)
            self._runners[recipe_json] = runner
        self._runners.move_to_end(recipe_json)
        if not runner.loaded.done() or runner.loaded.cancelled():
            runner.note_waiting(session)
            return Readiness(type="loading")
        if error := runner.loaded.exception():
            del self._runners[recipe_json]
            raise error
        self._make_room(0, runner)
        return runner

    def _make_room(self, more: int, kept: Runner | None = None) -> bool:
        """Drop the idle ones that were used longest ago. Return whether `more` recipes fit."""
        sizes = {key: _model_bytes(runner) for key, runner in self._runners.items()}
        for key, runner in list(self._runners.items()):
            is_full = len(sizes) + more > MOST_RECIPES or sum(sizes.values()) > MOST_MODEL_BYTES
            is_idle = is_full and runner is not kept and runner.loaded.done()
            if runner.loaded.cancelled() or (is_idle and self._services.scheduler.stop(runner)):
                del self._runners[key], sizes[key]
        return len(sizes) + more <= MOST_RECIPES


def _model_bytes(runner: Runner) -> int:
    loaded = runner.loaded
    is_ready = loaded.done() and not loaded.cancelled() and not loaded.exception()
    return loaded.result().model_bytes if is_ready else 0


def _parse(recipe_json: str) -> Recipe:
    recipe = parse_recipe_json(recipe_json, "the recipe that was sent")
    if any(m.file for m in models_of(recipe)) or any(s.file for s in recipe.spectra):
        raise WireError("a generator opens no path that a peer names; send its content")
    return recipe
