"""How fast a network trains on a stream that shares its device, against one batch kept there."""

import argparse
from functools import partial
from itertools import repeat

from benchmarking import DEVICE, machine, rate

from xrayfeed.protocol import load_recipe
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.augmentation import Augmentation
from xrayfeed.trainer.lesson import Lesson
from xrayfeed.trainer.networks import build_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["avocado", "mg-al"])
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    print(f"On {machine()}:")
    for name in arguments.recipes:
        recipe = load_recipe(name)
        settings = recipe.training
        recipe = recipe.with_labels(settings.target)
        stream_of = partial(TupleStream, recipe, settings.batch_size, device=DEVICE)
        with stream_of(workers=0) as stream:
            kept = next(iter(stream))
        network = build_network(recipe)
        network.standardise_like([{key: tensor.cpu() for key, tensor in kept.items()}])
        lesson = Lesson(network, Augmentation(recipe), DEVICE)

        def trained(batches, lesson=lesson, size=settings.batch_size) -> float:
            def step() -> None:
                lesson.step(next(batches), 1e-5, (0, 0))

            # The first part also uses up what was made ahead.
            rate(step, size, arguments.seconds / 3)
            return rate(step, size, arguments.seconds)

        most = trained(repeat(kept))
        print(f"{name}, {settings.network}, one batch kept: {most:,.1f} tuples/s")
        for workers in arguments.workers:
            with stream_of(workers=workers) as stream:
                fed = trained(iter(stream))
            print(f"  workers={workers}: {fed:,.1f} tuples/s, {fed / most:.1%} of that", flush=True)


if __name__ == "__main__":
    main()
