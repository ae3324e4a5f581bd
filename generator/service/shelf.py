"""The recipes that a worker has loaded."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError, WireError
from xrayfeed.protocol.job import Job, sha256
from xrayfeed.protocol.loading import parse_recipe_json
from xrayfeed.protocol.recipe import Recipe, models_of
from xrayfeed.protocol.wire.messages import Readiness

MOST_RECIPES = 16
MOST_MODEL_BYTES = 2**33


class Shelf:
    """Loads one recipe at a time, in a thread, so that a new trainer holds up no other."""

    def __init__(self, device: str, threads: int) -> None:
        self.loading_since_s: float | None = None
        self._device, self._threads = device, threads
        self._loads: OrderedDict[str, Future[TupleSource]] = OrderedDict()
        self._loader = ThreadPoolExecutor(1)

    def __len__(self) -> int:
        return len(self._loads)

    def get(self, recipe_json: str, model_files: Sequence[bytes]) -> TupleSource | Readiness:
        """What makes the recipe's tuples, or why there is none yet. A failed load raises, once."""
        if recipe_json not in self._loads:
            recipe = _parse(recipe_json)
            if not all(load.done() for load in self._loads.values()):
                return Readiness(type="loading")
            files = {sha256(data): data for data in model_files}
            if any(model.sha256 and model.sha256 not in files for model in models_of(recipe)):
                if files:
                    raise WireError("the models that were sent are not those that the recipe names")
                return Readiness(type="need_models")
            self._loads[recipe_json] = self._loader.submit(self._load, Job(recipe, files))
            self._trim()
        self._loads.move_to_end(recipe_json)
        if not (load := self._loads[recipe_json]).done():
            return Readiness(type="loading")
        if load.exception():
            del self._loads[recipe_json]
        self._trim()
        return load.result()

    def _load(self, job: Job) -> TupleSource:
        self.loading_since_s = time.monotonic()
        try:
            source = TupleSource(job, self._device, self._threads)
            # Compiles the kernels. Whether this one tuple can be drawn is no client's concern.
            with suppress(InputError):
                source.generate(0, 0, 1)
            return source
        finally:
            self.loading_since_s = None

    def _trim(self) -> None:
        """Drop those that were used longest ago, but never the last one."""
        done = {key: load for key, load in self._loads.items() if load.done()}
        sizes = {
            k: 0 if load.exception() else load.result().model_bytes for k, load in done.items()
        }
        for key in list(sizes)[:-1]:
            if len(self._loads) > MOST_RECIPES or sum(sizes.values()) > MOST_MODEL_BYTES:
                del self._loads[key], sizes[key]


def _parse(recipe_json: str) -> Recipe:
    recipe = parse_recipe_json(recipe_json, "the recipe that was sent")
    if any(m.file for m in models_of(recipe)) or any(s.file for s in recipe.spectra):
        raise WireError("a generator opens no path that a peer names; send its content")
    return recipe
