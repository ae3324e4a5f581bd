"""One recipe through each way in which users get tuples."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from torch.utils.data import DataLoader

from bench.meters import DEVICE, ON_GPU, Row, apart, command, rate
from xrayfeed.generator.service.pool import Pool
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.trainer import TupleStream

WORKERS = 4 if ON_GPU else 2
IN_PROCESS, OWN_POOL, SERVICE, LOADER = "workers=0", "own pool", "running service", "DataLoader"
_MOST_EXPORTED_PIXELS = 2**28


def streamed(recipe: Recipe, way: str, batch_size: int, seconds: float) -> Row:
    with ExitStack() as stack:
        source: dict = {"workers": WORKERS if way == OWN_POOL else 0}
        if way == SERVICE:
            pool = stack.enter_context(Pool(WORKERS, address="tcp://127.0.0.1:0"))
            with TupleStream("demo", endpoints=[pool.endpoint]) as other:
                next(iter(other))
            source = {"endpoints": [pool.endpoint]}
        began_s, device = time.perf_counter(), "cpu" if way == LOADER else DEVICE
        stream = stack.enter_context(TupleStream(recipe, batch_size, device=device, **source))
        loader = DataLoader(
            stream, None, num_workers=WORKERS, multiprocessing_context="spawn" if ON_GPU else "fork"
        )
        step = partial(next, iter(loader if way == LOADER else stream))
        step()["image"].cpu()
        first_s = time.perf_counter() - began_s
        is_remote = way in (OWN_POOL, SERVICE)
        while is_remote and len(stream.tuples_by_worker) < WORKERS:
            step()
        if way != IN_PROCESS:
            rate(step, batch_size, seconds / 2)
        # A pool's tuples count as they arrive, so that none made ahead of the clock does.
        began_s, before = time.perf_counter(), sum(stream.tuples_by_worker.values())
        per_s = rate(step, batch_size, seconds)
        if is_remote:
            arrived = sum(stream.tuples_by_worker.values()) - before
            per_s = arrived / (time.perf_counter() - began_s)
    return {"tuples/s": per_s, "first batch, s": first_s}


def others(
    recipe: Recipe, batch_size: int, per_s: float, seconds: float, folder: Path
) -> Iterator[tuple[str, Row]]:
    """All but IN_PROCESS, whose rate is `per_s`. A command's rate includes its start."""
    for way in (OWN_POOL, SERVICE, LOADER):
        yield way, apart(streamed, recipe, way, batch_size, 2 * seconds)
    is_ct, run, data = isinstance(recipe, TomogramRecipe), folder / "run", folder / "data"
    Job.load(recipe).save(path := folder / "recipe.toml")
    # The presets' own networks are for a GPU.
    network = "--set=training.width=8" if is_ct else "--network=compact"
    short = (
        "--minutes",
        seconds / 20,
        "--set=training.validation_tuples=16",
        *[network] * (not ON_GPU),
    )
    row, summary = command("train", path, "-o", run, *short, "--force")
    trained_per_s = summary["tuples_trained"] / summary["training_s"]
    yield "train", row | {"tuples/s": trained_per_s, "waiting, %": 100 * summary["wait_share"]}

    count = int(
        np.clip(4 * seconds * per_s, 4, _MOST_EXPORTED_PIXELS // np.prod(recipe.image_size))
    )
    row, _ = command("export", path, "-o", data, "--format=tiff", "--tuples", count, "--force")
    yield "export", row | {"tuples/s": count / row["seconds"]}
    files = [data / "image"]
    if is_ct:
        slices = np.array([tifffile.imread(each) for each in files[0].iterdir()])
        files = [folder / f"{channel}.npy" for channel in range(recipe.channels)]
        for channel, file in enumerate(files):
            np.save(file, slices[:, channel])
    row, _ = command("predict", run, *files, "-o", folder / "found", "--no-check", "--force")
    yield "predict", row | {"tuples/s": count / row["seconds"]}
