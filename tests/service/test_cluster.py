"""A real Ray cluster of two nodes, on this machine's loopback."""

import secrets
import tempfile
from itertools import islice

import pytest
import torch

from support.processes import is_running, serving, wait_until
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.wire.connection import ask_roster
from xrayfeed.protocol.wire.keys import make_keys, read_key
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.training.learner import Learner
from xrayfeed.trainer.training.run import TrainingRun

NODE = {"num_cpus": 1, "object_store_memory": 80 * 2**20}


@pytest.fixture(scope="module", autouse=True)
def settings():
    """Ray reads some of them on import."""
    # Its socket files need a shorter path than pytest's folders have.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Keeps its own servers on loopback, also on Linux.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        yield


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    head = NODE | {"num_gpus": 0, "include_dashboard": False}
    started = Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=False)
    yield started
    started.shutdown()


@pytest.mark.slow
def test_training_goes_on_while_a_node_joins_and_one_leaves(cluster, tiny, tmp_path, monkeypatch):
    pool_key, [key] = make_keys(tmp_path, ["trainer"])
    training = {"network": "compact", "steps": 60, "batch_size": 16, "validation_tuples": 16}
    recipe, images, step = load_recipe(tiny, {"training": training}), [], Learner.step
    with serving("--ray", cluster.address, "--workers", 1, "--key", pool_key) as server:

        def workers():
            return ask_roster(server.endpoint, read_key(key), 10).workers

        def watched_step(learner, batch, *rest):
            images.append(batch["image"])
            if len(images) == 20:
                cluster.remove_node(second, allow_graceful=False)
            return step(learner, batch, *rest)

        stream = TupleStream(recipe, 16, endpoints=[server.endpoint], key=key)
        batches = stream.take(10**6, 10**9)
        next(batches)
        second = cluster.add_node(**NODE, num_gpus=0)
        while len(stream.tuples_by_worker) < 2:
            next(batches)
        batches.close()
        pids = [worker.pid for worker in workers()]
        monkeypatch.setattr(Learner, "step", watched_step)
        assert TrainingRun(stream).fit(tmp_path / "run")["steps"] == 60
        wait_until(lambda: len(workers()) == sum(map(is_running, pids)) == 1, 60)
    assert server.returncode == 0
    wait_until(lambda: not any(map(is_running, pids)))
    undisturbed = [batch["image"] for batch in islice(TupleStream(recipe, 16, workers=0), 60)]
    assert torch.equal(torch.cat(images), torch.cat(undisturbed))


@pytest.mark.slow
def test_workers_share_a_nodes_gpu_and_never_fall_back_to_its_cpu(cluster):
    import ray

    from xrayfeed.generator.compute.devices import gpu_count
    from xrayfeed.generator.service.cluster import ClusterPool

    # Ray takes a node's word for its GPUs.
    cluster.add_node(**NODE, num_gpus=1)
    with ClusterPool(cluster.address, 2, "auto", "tcp://127.0.0.1:0", None, True) as pool:

        def settled():
            return [w for w in pool.roster().workers if w.errors or w.state == "serving"]

        wait_until(lambda: len(settled()) == 2, 90)
        assert "GPU" not in ray.available_resources()
        for worker in settled():
            assert worker.device.startswith("cuda:0")
            assert (
                worker.state == "serving" if gpu_count() else "cannot be used" in worker.last_error
            )


def test_each_gpu_or_each_nodes_cores_are_shared_equally():
    from xrayfeed.generator.service.cluster import plan

    resources = [{"CPU": 64, "GPU": 2}, {"CPU": 2}, {}, {"CPU": 8, "GPU": 8}]
    nodes = [
        {"NodeID": n, "NodeManagerAddress": "", "Alive": n < 3, "Resources": each}
        for n, each in enumerate(resources)
    ]
    assert [(p.node, p.gpus, p.cpus) for p in plan(nodes, 3, True)] == [(0, 0.3333, 0)] * 6
    on_cpus = [(p.node, p.gpus, p.cpus) for p in plan(nodes, 3, False)]
    assert on_cpus == [(0, 0, 21)] * 3 + [(1, 0, 0.6666)] * 3
