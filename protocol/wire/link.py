"""A client's conversation with one address. Each has a thread, to copy frames in parallel."""

import logging
import time
from collections import deque
from collections.abc import Callable

from xrayfeed.protocol.errors import MixedCodeError, WireError
from xrayfeed.protocol.layout import tuple_bytes
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.protocol.wire import codec
from xrayfeed.protocol.wire.agreement import Agreement
from xrayfeed.protocol.wire.connection import POLL_S, Connection, LostError, PeerError
from xrayfeed.protocol.wire.endpoints import worker_address
from xrayfeed.protocol.wire.messages import Readiness, Roster, Welcome, WorkerStatus
from xrayfeed.protocol.wire.pending import PendingBatches, Piece
from xrayfeed.protocol.wire.requests import IN_FLIGHT, Requests

MOST_STRIKES = 3
# Requests are sized by a worker's pace: worth their overhead on a GPU, and soon over on a CPU.
_REQUEST_S = 0.25
_REQUEST_BYTES = 2**25
_ROSTER_EVERY_S = 1.0
_MOST_PAUSE_S = 1.0
_REST_FACTOR, _MOST_REST_S, _QUIET_S = 10, 30.0, 0.5

_log = logging.getLogger("xrayfeed")


class Link:
    """The address is a worker's, which is asked for tuples, or a pool's, which lists workers."""

    def __init__(
        self, address: str, job: Job, seed: int, pending: PendingBatches, agreement: Agreement
    ) -> None:
        self.address, self._agreement = address, agreement
        self.serving = False
        self.workers: list[WorkerStatus] = []
        self.listed: set[str] = set()
        # Its errors since it last delivered: the latest, and how many that may not pass.
        self.error, self.strikes = "", 0
        self._state = "no answer yet"
        self._is_pool = self._has_answered = self._is_absent = False
        self._job, self._seed, self._pending = job, seed, pending
        self._asked: deque[tuple[Piece, float]] = deque()
        self._pause_s = POLL_S

    @property
    def problem(self) -> str:
        """Why it does not deliver."""
        return self.error or self._state

    @property
    def counts(self) -> bool:
        """Whether tuples may be hoped for from it. One of a name's addresses is often unused."""
        return not self._is_pool and (self._has_answered or not self._is_absent)

    def run(
        self,
        connect: Callable[[str], Connection],
        is_wanted: Callable[[str], bool],
        on_listed: Callable[[set[str]], None],
    ) -> None:
        """Connect again and again. What a lost worker owed goes back to the others."""
        while is_wanted(self.address):
            try:
                with connect(self.address) as self._connection:
                    while isinstance(reply := self._connection.greet(), Roster):
                        self._note(reply, on_listed)
                    self._has_answered = True
                    self._load()
                    self._work_for(reply)
            except MixedCodeError as error:
                # Neither code is the right one, and another process may have met the other first.
                self._pending.fail(error)
                return
            except WireError as error:
                self._blame(error)
            except Exception as error:
                self._pending.fail(error)
                return
            self.serving, self._is_pool, self.workers, self.listed = False, False, [], set()
            self._give_back()
            self._pending.closed.wait(self._pause_s)
            self._pause_s = min(2 * self._pause_s, _MOST_PAUSE_S)

    def _note(self, roster: Roster, on_listed: Callable[[set[str]], None]) -> None:
        self.listed = {worker_address(self.address, w.port, w.host) for w in roster.workers}
        on_listed(self.listed)
        self.workers, self.error, self.strikes = roster.workers, "", 0
        self._is_pool = self._has_answered = True
        self._state = "" if roster.workers else "the pool has no workers"
        if self._pending.closed.wait(_ROSTER_EVERY_S):
            raise LostError

    def _blame(self, error: WireError) -> None:
        self._is_absent = isinstance(error, LostError) and not self.strikes
        if isinstance(error, LostError):
            self._state = str(error)
            return
        cause = error.cause if isinstance(error, PeerError) else "wire"
        problem = str(error) if cause == "wire" else f"failed with {error}"
        if cause != "wire" and problem != self.error:
            _log.warning("the generator at %s %s; asking again", self.address, problem)
        self.error = problem
        self.strikes += 1 if cause in ("memory", "worker") else MOST_STRIKES

    def _load(self) -> None:
        """The link claims nothing until its worker is ready, so a newcomer holds up no batch."""
        models: list[bytes] = []
        while True:
            self._connection.send(codec.encode_load(self._job.recipe_json, models))
            reply, _ = self._connection.receive()
            if not isinstance(reply, Readiness) or (models and reply.type == "need_models"):
                raise WireError(f"it answered load with {reply.type}")
            if reply.type == "ready":
                return
            models = list(self._job.model_files.values()) if reply.type == "need_models" else []
            self._state = "it is still loading the recipe"
            if not models and self._pending.closed.wait(POLL_S):
                raise LostError

    def _work_for(self, welcome: Welcome) -> None:
        self.serving, name = True, f"{welcome.worker} on {welcome.device}"
        self._state = "it is still working on a request"
        requests = Requests(self._connection, self._job, self._seed, welcome)
        _log.info("tuples come from %s, %s", name, requests.transport)
        # A worker that does not name its code is taken to have one of its own.
        code = welcome.code or welcome.worker
        most, ceiling = 1, _REQUEST_BYTES // tuple_bytes(self._job.recipe)
        paces_s: deque[float] = deque(maxlen=4)
        replied_s = rested_s = 0.0
        while True:
            now_s = time.monotonic()
            if now_s - self._pending.delivered_s > _QUIET_S:
                rested_s = 0
            if now_s >= rested_s:
                self._ask(requests, most, min(paces_s, default=0))
            elif not self._asked:
                self._pending.closed.wait(POLL_S)
            if not self._asked:
                self._connection.check()
                continue
            reply, (piece, asked_s) = requests.receive(), self._asked[0]
            copies = reply.copies(piece.start, piece.arrays())
            if not self._agreement.accepts(code, self.address):
                self._await_acceptance(requests, code)
                continue
            if self._agreement.missing:
                self._agreement.keep(piece.start, reply.batch(piece.start, piece.count))
            stage_s = reply.header.sample_s, reply.header.render_s
            in_time = self._pending.deliver(piece, copies, name, stage_s)
            self._asked.popleft()
            self.error, self.strikes, self._pause_s = "", 0, POLL_S
            began_s, replied_s = max(asked_s, replied_s), time.monotonic()
            paces_s.append((replied_s - began_s) / piece.count)
            if not in_time:
                # A worker that is too slow to help sits out, for as long as others deliver.
                rested_s = replied_s + min(_REST_FACTOR * (replied_s - asked_s), _MOST_REST_S)
            # By the worker's own clock, or the time that it gives other clients would count.
            tuple_s = sum(stage_s) / piece.count
            most = max(1, min(int(_REQUEST_S / max(tuple_s, 1e-9)), 4 * most, ceiling))

    def _ask(self, requests: Requests, most: int, tuple_s: float) -> None:
        while len(self._asked) < IN_FLIGHT:
            piece = self._pending.claim(self, most, tuple_s, 0 if self._asked else POLL_S)
            if not piece:
                return
            self._asked.append((piece, time.monotonic()))
            requests.send(piece.start, piece.count)

    def _give_back(self) -> None:
        while self._asked:
            self._pending.give_back(self, self._asked.pop()[0])

    def _await_acceptance(self, requests: Requests, code: str) -> None:
        """Its worker runs other code than the stream's, and must first make the same tuples."""
        unanswered = len(self._asked) - 1
        self._give_back()
        self._state = "its tuples are being compared with those of other code"
        for _ in range(unanswered):
            requests.receive()
        while not self._agreement.accepts(code, self.address):
            if self._pending.closed.wait(POLL_S):
                raise LostError
            is_quiet = time.monotonic() - self._pending.delivered_s > _QUIET_S
            if is_quiet or not self._agreement.missing:
                self._agreement.examine(code, self.address, requests.fetch)
