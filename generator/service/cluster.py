"""A pool on a Ray cluster. Ray places the workers, and their tuples go straight to the trainer."""

import ipaddress
import logging
import math
import socket
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import ray
from ray.exceptions import ActorUnavailableError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from xrayfeed.generator.service.listening import Listener
from xrayfeed.generator.service.reports import Assignment
from xrayfeed.generator.service.roster import refuse_open_access, serve_roster
from xrayfeed.generator.service.supervisor import Supervisor
from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.wire.endpoints import tcp_address
from xrayfeed.protocol.wire.keys import read_pool_key
from xrayfeed.protocol.wire.messages import MAX_LISTED_WORKERS, Roster, WorkerStatus

_LOOK_EVERY_S = 1.0
_CONNECT_S = 10.0
# Ray counts resources in these steps.
_RESOLUTION = 10_000

_KeeperActor = ray.remote(Supervisor)
_log = logging.getLogger("xrayfeed")


class Place(NamedTuple):
    node: str
    host: str
    number: int
    siblings: int
    gpus: float
    cpus: float


def plan(nodes: Iterable[Mapping[str, Any]], workers: int, on_gpus: bool) -> list[Place]:
    """`workers` for each GPU, or for each node's cores, which they share equally."""
    places = []
    for node in filter(lambda node: node["Alive"], nodes):
        gpus, cpus = (node["Resources"].get(name, 0) for name in ("GPU", "CPU"))
        count = workers * (int(gpus) if on_gpus else cpus > 0)
        share = math.floor(_RESOLUTION * (1 if on_gpus else cpus) / workers) / _RESOLUTION
        if share > 1:
            share = math.floor(share)
        needs = (share, 0) if on_gpus else (0, share)
        where = node["NodeID"], node["NodeManagerAddress"]
        places += [Place(*where, number, count, *needs) for number in range(count)]
    return places[:MAX_LISTED_WORKERS]


class ClusterPool:
    """Follows the cluster's nodes as they join and leave. `device` is auto, cpu or cuda."""

    def __init__(
        self,
        ray_address: str,
        workers: int,
        device: str,
        address: str,
        key_file: Path | None,
        trusted_network: bool = False,
    ) -> None:
        if key_file:
            read_pool_key(key_file)
        elif not trusted_network:
            refuse_open_access(address, is_cluster=True)
        self._workers, self._key_file = workers, key_file
        self._actors: dict[Place, Any] = {}
        self._asked: dict[Place, Any] = {}
        self._statuses: dict[Place, WorkerStatus] = {}
        self._closed = threading.Event()
        with ExitStack() as stack:
            listener = stack.enter_context(closing(Listener(address)))
            self.endpoint = listener.address
            try:
                if ray_address != "auto":
                    # Ray itself would go on trying for many minutes.
                    parts = urlsplit(f"//{ray_address}")
                    socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_S).close()
                ray.init(ray_address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError) as error:
                raise WireError(
                    f"cannot join a Ray cluster at {ray_address} ({error}); give the head's "
                    "HOST:PORT, or auto on one of its nodes"
                ) from None
            stack.callback(ray.shutdown)
            has_gpus = "GPU" in ray.cluster_resources()
            self._on_gpus = device == "cuda" or (device == "auto" and has_gpus)
            serve_roster(stack, listener, key_file, self.roster)
            thread = threading.Thread(target=self._follow, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._closed.set)
            self.close = stack.pop_all().close

    def roster(self) -> Roster:
        return Roster(workers=list(self._statuses.values()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                places = plan(ray.nodes(), self._workers, self._on_gpus)
                for place in set(self._actors) - set(places):
                    self._drop(place)
                for place in places:
                    self._ask(place)
            except RayError as error:
                _log.warning("the Ray cluster does not answer: %s", error)
            self._closed.wait(_LOOK_EVERY_S)
        for place in list(self._actors):
            self._drop(place)

    def _ask(self, place: Place) -> None:
        """Waits for no answer, so that a node that hangs hides no other."""
        if place not in self._actors:
            self._actors[place] = self._start(place)
        elif not ray.wait([self._asked[place]], timeout=0)[0]:
            return self._note_silence(place)
        else:
            try:
                status = ray.get(self._asked[place])
                host = ipaddress.ip_address(place.host)
                self._statuses[place] = status.model_copy(update={"host": host})
            except ActorUnavailableError:
                self._note_silence(place)
            except RayError as error:
                cause = str(error).strip().splitlines()[-1]
                _log.warning("a worker on %s is lost: %s", place.host, cause)
                return self._drop(place)
        self._asked[place] = self._actors[place].status.remote()

    def _note_silence(self, place: Place) -> None:
        if status := self._statuses.get(place):
            self._statuses[place] = status.model_copy(update={"state": "silent", "tuples_per_s": 0})

    def _start(self, place: Place) -> Any:
        # Ray shows each actor only its own GPU.
        device = "cuda:0" if self._on_gpus else "cpu"
        assignment = Assignment(device=device, siblings=place.siblings, key_file=self._key_file)
        actor = _KeeperActor.options(
            num_gpus=place.gpus,
            num_cpus=place.cpus,
            scheduling_strategy=NodeAffinitySchedulingStrategy(place.node, soft=False),
        )
        return actor.remote(tcp_address(place.host, 0), assignment)

    def _drop(self, place: Place) -> None:
        ray.kill(self._actors.pop(place))
        self._asked.pop(place)
        self._statuses.pop(place, None)
