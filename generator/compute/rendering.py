"""What every renderer does: it turns the scenes that a sampler drew into a batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from xrayfeed.protocol.layout import Array, Batch, empty_batch
from xrayfeed.protocol.recipes.recipe import Recipe

Wait = Callable[[], None]
"""Returns when the work is done. Any thread may call it."""


def nothing_to_wait_for() -> None:
    pass


class Renderer(ABC):
    _recipe: Recipe

    @abstractmethod
    def begin(self, drawn: Sequence[Array], batch: Batch) -> Wait:
        """Start to fill the host's arrays. Batches are finished in the order of their starts."""

    def render(self, drawn: Sequence[Array]) -> Batch:
        """Render into new arrays on the host."""
        batch = empty_batch(self._recipe, len(drawn[0]))
        self.begin(drawn, batch)()
        return batch

    def release(self) -> None:  # noqa: B027
        """Free the memory that is kept between batches."""
