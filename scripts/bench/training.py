"""How fast a network trains on a stream that shares its device, against one batch kept there."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat

from bench.meters import DEVICE, ON_GPU, Row, rate
from xrayfeed.protocol import load_recipe
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.training.augmentation import Augmentation
from xrayfeed.trainer.training.learner import Learner


def training_rows(seconds: float) -> Iterator[tuple[str, Row]]:
    for name in ("avocado", "mg-al") if ON_GPU else ("demo", "demo-ct"):
        recipe = load_recipe(name)
        settings = recipe.training
        recipe = recipe.with_labels(settings.target)
        stream_of = partial(TupleStream, recipe, settings.batch_size, device=DEVICE)
        with stream_of(workers=0) as stream:
            kept = next(iter(stream))
        network = build_network(recipe)
        network.standardise_like([{key: tensor.cpu() for key, tensor in kept.items()}])
        learner = Learner(network, Augmentation(recipe), DEVICE)

        def trained(batches, learner=learner, size=settings.batch_size) -> float:
            def step() -> None:
                learner.step(next(batches), 1e-5, (0, 0))

            # The first part also uses up what was made ahead.
            rate(step, size, seconds)
            return rate(step, size, 3 * seconds)

        most = trained(repeat(kept))
        yield f"{name}, {settings.network}, one batch kept", {"tuples/s": most}
        for workers in (0, 1, 2):
            with stream_of(workers=workers) as stream:
                fed = trained(iter(stream))
            yield (
                f"{name}, workers={workers}",
                {"tuples/s": fed, "of a kept batch, %": 100 * fed / most},
            )
