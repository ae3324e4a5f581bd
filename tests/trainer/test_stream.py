import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from support.processes import is_running
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import DeviceError, InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.trainer import TupleStream


def joined(batches, count):
    some = list(islice(batches, count))
    return {name: torch.cat([batch[name] for batch in some]) for name in some[0]}


def test_a_batch_holds_what_the_recipe_asks_for(tiny, torch_device):
    with TupleStream(tiny, 5, workers=0, device=torch_device, start=2**50) as stream:
        assert isinstance(stream, IterableDataset)
        batch = next(iter(stream))
    plane = (5, 1, 24, 31)
    assert {name: (tuple(t.shape), t.dtype) for name, t in batch.items()} == {
        "index": ((5,), torch.int64),
        "image": (plane, torch.float32),
        "label": ((5,), torch.int64),
        "mask": (plane, torch.uint8),
        "thickness_mm": (plane, torch.float32),
        "defect_fraction": ((5,), torch.float32),
        "cut_off": ((5,), torch.bool),
        "starved_fraction": ((5,), torch.float32),
        "clipped_fraction": ((5,), torch.float32),
    }
    assert {tensor.device for tensor in batch.values()} == {torch.device(torch_device)}
    assert batch["index"].tolist() == list(range(2**50, 2**50 + 5))


def test_tuples_do_not_depend_on_batch_size_or_workers(tiny, service, torch_device):
    ways = [(12, {"workers": 0}), (4, {"workers": 3}), (1, {"endpoints": [service.endpoint]})]
    results = []
    for batch_size, where in ways:
        with TupleStream(tiny, batch_size, seed=5, device=torch_device, **where) as stream:
            results.append(joined(stream, 48 // batch_size))
    assert results[0]["index"].tolist() == list(range(48))
    assert len(results[0]["image"].unique(dim=0)) == 48
    for other in results[1:]:
        assert all(torch.equal(other[name], tensor) for name, tensor in results[0].items())


def test_one_service_makes_tomograms_too(service, torch_device):
    local = next(iter(TupleStream("demo-ct", 6, seed=3, workers=0, device=torch_device)))
    with TupleStream("demo-ct", 4, seed=3, start=2, endpoints=[service.endpoint]) as stream:
        served = next(iter(stream))
    assert served["image"].shape == served["fractions"].shape == (4, 2, 64, 64)
    for name, tensor in served.items():
        assert torch.equal(tensor, local[name][2:].cpu()), name


def test_it_goes_on_where_it_stood_also_from_a_saved_state(tiny, service):
    stream = TupleStream(tiny, 4, endpoints=[service.endpoint])
    joined(stream, 3)
    assert [len(batch["index"]) for batch in stream.take(100, 6)] == [4, 2]
    state = stream.state_dict()
    following = next(iter(stream))
    assert following["index"].tolist() == [12, 13, 14, 15]

    resumed = TupleStream(tiny, 2, workers=0)
    resumed.load_state_dict(state)
    assert torch.equal(joined(resumed, 2)["image"], following["image"])
    with pytest.raises(InputError, match=r"another seed.*start=12"):
        TupleStream(tiny, seed=1, workers=0).load_state_dict(state)
    with pytest.raises(InputError, match="another recipe"):
        TupleStream("demo", workers=0).load_state_dict(state)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("workers", "context", "loaders"),
    [(1, "fork", 4), (0, "fork", 2), pytest.param(1, "spawn", 2, marks=pytest.mark.slow)],
)
def test_a_data_loader_repeats_no_tuple_within_or_across_epochs(tiny, workers, context, loaders):
    with TupleStream(tiny, 3, workers=workers) as stream:
        loader = DataLoader(stream, None, num_workers=loaders, multiprocessing_context=context)
        epochs = [joined(loader, 8)["index"].tolist() for _ in range(2)]
        after = joined(stream, 2)["index"].tolist()
    assert epochs[0] == list(range(24))
    assert len({*epochs[0], *epochs[1], *after}) == 24 + 24 + 6


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("loaders", [(2, 2), (2, 3), (0, 2)])
def test_two_data_loaders_repeat_no_tuple(tiny, loaders):
    stream = TupleStream(tiny, 2, workers=0)
    pairs = islice(
        zip(*(DataLoader(stream, None, num_workers=n) for n in loaders), strict=True), 30
    )
    seen = [index for pair in pairs for batch in pair for index in batch["index"].tolist()]
    assert len(seen) == len(set(seen)) == 120


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("loaders", "stop"), [(0, 3), (2, 5), (4, 1), (4, 6)])
def test_a_stateful_data_loader_resumes_at_the_very_next_batch(tiny, loaders, stop):
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, second = (
        StatefulDataLoader(TupleStream(tiny, 2, workers=0), None, num_workers=loaders)
        for _ in range(2)
    )
    seen = joined(first, stop)["index"].tolist()
    second.load_state_dict(first.state_dict())
    assert seen + joined(second, 9)["index"].tolist() == list(range(2 * (stop + 9)))


def test_two_iterators_repeat_no_tuple(tiny):
    stream = TupleStream(tiny, 1, workers=0)
    pairs = islice(zip(stream, stream, strict=True), 3)
    assert [int(batch["index"]) for pair in pairs for batch in pair] == list(range(6))


def test_the_stream_ends_at_the_last_index(tiny):
    indices = [
        batch["index"].tolist() for batch in TupleStream(tiny, 2, workers=0, start=2**63 - 5)
    ]
    assert indices == [[2**63 - 5, 2**63 - 4], [2**63 - 3, 2**63 - 2]]


def test_ranks_take_turns(tiny, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    seen = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        stream = TupleStream(tiny, 2, workers=0)
        seen += joined(stream, 4)["index"].tolist()
        assert stream.state_dict()["next_index"] == 24
    assert sorted(seen) == list(range(24))


@pytest.mark.parametrize(("strategy", "loaders", "steps"), [("ddp_fork", 0, 20), ("ddp", 1, 10)])
@pytest.mark.slow
def test_ranks_of_a_users_lightning_loop_repeat_no_tuple(
    tiny, service, tmp_path, strategy, loaders, steps
):
    Job.load(tiny).save(tmp_path / "tiny.toml")
    script = Path(__file__).parents[1] / "support" / "own_lightning_loop.py"
    command = [sys.executable, script, "tiny.toml", service.endpoint, strategy, str(loaders)]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=200)
    a, b = (json.loads((tmp_path / f"seen{rank}.json").read_text()) for rank in range(2))
    assert len(a) == len(b) == 3 * steps == len({*a, *b}) / 2
    assert sorted(a[:30] + b[:30]) == list(range(3, 63))


def test_a_lightning_checkpoint_resumes_the_stream(tiny, tmp_path):
    from lightning import Trainer

    from support.own_lightning_loop import Module

    seen, saved = [], None
    for steps in (4, 7):
        module, trainer = Module(), Trainer(accelerator="cpu", max_steps=steps, barebones=True)
        module.on_train_end = lambda: None
        trainer.fit(module, TupleStream(tiny, 2, workers=0), ckpt_path=saved)
        trainer.save_checkpoint(saved := tmp_path / "saved.ckpt")
        seen += module.seen
    # Lightning had fetched one batch ahead.
    assert seen == [*range(8), *range(10, 16)]


def test_closing_stops_its_own_pool(tiny):
    with TupleStream(tiny, 2) as stream:
        batches = iter(stream)
        next(batches)
        pids = [worker.pid for worker in stream.source.pool.roster().workers]
        assert len(pids) == 2 and all(map(is_running, pids))
    assert not any(map(is_running, pids))
    for used in (batches, iter(stream)):
        with pytest.raises(InputError, match="closed"):
            next(used)


def test_a_plain_script_that_never_closes_its_stream_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("XRAYFEED_DEVICE", "cpu")
    # Compiles the kernels, or the script would say that it is waiting.
    next(iter(TupleStream("demo", 1, workers=0)))
    (tmp_path / "trainer.py").write_text(
        "from xrayfeed.trainer import TupleStream\n"
        "batches = iter(TupleStream('demo', 2))\n"
        "print(next(batches)['index'].tolist())\n"
    )
    ran = subprocess.run(
        [sys.executable, "trainer.py"], cwd=tmp_path, capture_output=True, timeout=120
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"[0, 1]\n", b"")


def test_a_workers_complaint_reaches_the_trainer(tiny, service):
    recipe = load_recipe(tiny, {"foreign_objects.host": "dough"})
    with pytest.raises(InputError, match='host = "dough": not in the model'):
        next(iter(TupleStream(recipe, endpoints=[service.endpoint])))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"batch_size": 0}, InputError, "batch size must be from 1"),
        ({"seed": -1}, InputError, "seed must be from 0"),
        ({"start": 2**63}, InputError, "indices must be from 0"),
        ({"split": "tests"}, InputError, "train, validation or test"),
        ({"split": "test", "start": 2**62}, InputError, "no index of the test split"),
        ({"workers": -1}, InputError, "1 to 256 workers"),
        ({"workers": 1, "endpoints": ["localhost"]}, InputError, "not both"),
        ({"endpoints": []}, InputError, "endpoints is empty"),
        ({"device": "cuda:99"}, DeviceError, "cuda:99 was asked for"),
    ],
)
def test_bad_arguments_are_refused_at_once(tiny, arguments, error, message):
    with pytest.raises(error, match=message):
        TupleStream(tiny, **arguments)


def test_generating_on_the_users_cuda_stream_races_with_nothing(real_gpu):
    with TupleStream("avocado", 8, workers=0) as stream:
        expected = joined(stream, 6)["image"]
    own = torch.arange(10**6, device=real_gpu)
    with TupleStream("avocado", 8, workers=0, device=real_gpu) as stream:
        batches, copies = iter(stream), []
        for _ in range(6):
            with torch.cuda.stream(torch.cuda.Stream()):
                copies.append(next(batches)["image"].clone())
    torch.cuda.synchronize()
    assert torch.equal(torch.cat(copies).cpu(), expected)
    assert torch.equal(own.cpu(), torch.arange(10**6))
