"""The headers of docs/wire.md."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, IPvAnyAddress, StrictInt

MAX_LISTED_WORKERS = 1024
# A worker has at most this many of a client's requests in hand, and replies in shared memory.
SLOTS = 4
_MAX_TEXT = 2000


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text[:_MAX_TEXT])


# What a peer says ends up on a terminal.
Text = Annotated[str, AfterValidator(_printable)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Cause = Literal["input", "wire", "memory", "worker"]


class Hello(BaseModel):
    type: Literal["hello"] = "hello"


class BlockAddress(BaseModel):
    """Where a block of shared memory is, for a client on the worker's machine."""

    pid: int = Field(ge=1, le=2**31)
    descriptor: int = Field(ge=0, le=2**31)
    token: str = Field(pattern="^[0-9a-f]{32}$")


class Welcome(BaseModel):
    type: Literal["welcome"] = "welcome"
    worker: Text
    device: Text
    code: Text = ""
    # An empty one, by which a client finds out whether it can read the worker's memory.
    block: BlockAddress | None = None


class WorkerStatus(BaseModel):
    """Counts are since the pool started, and rates over the last few seconds."""

    worker: Text
    host: IPvAnyAddress | None = None
    port: int = Field(ge=1, le=65535)
    device: Text
    state: Literal["starting", "serving", "silent", "restarting"] = "starting"
    pid: int | None = None
    tuples: int = 0
    tuples_per_s: Amount = 0
    busy_share: Amount = 0
    memory_bytes: int = 0
    gpu_used_bytes: int | None = None
    recipes: int = 0
    refusals: int = 0
    errors: int = 0
    restarts: int = 0
    last_error: Text = ""


class Roster(BaseModel):
    type: Literal["roster"] = "roster"
    workers: list[WorkerStatus] = Field(max_length=MAX_LISTED_WORKERS, fail_fast=True)


class Load(BaseModel):
    type: Literal["load"] = "load"
    recipe: str
    model_bytes: list[Annotated[StrictInt, Field(ge=0)]] = Field([], max_length=64, fail_fast=True)


class Make(BaseModel):
    type: Literal["make"] = "make"
    recipe: str
    seed: StrictInt
    start: StrictInt
    count: StrictInt
    slot: Annotated[StrictInt, Field(ge=0, lt=SLOTS)] | None = None


class Readiness(BaseModel):
    type: Literal["ready", "loading", "need_models"]


class ArrayHeader(BaseModel):
    name: str = Field(max_length=64)
    dtype: str = Field(max_length=8)
    shape: list[int] = Field(max_length=8, fail_fast=True)


class Tuples(BaseModel):
    type: Literal["tuples"] = "tuples"
    start: int
    count: int
    arrays: list[ArrayHeader] = Field(max_length=64, fail_fast=True)
    sample_s: Amount = 0
    render_s: Amount = 0
    block: BlockAddress | None = None


class Failure(BaseModel):
    type: Literal["error"] = "error"
    cause: Cause
    message: Text


Message = Hello | Welcome | Roster | Load | Make | Readiness | Tuples | Failure
