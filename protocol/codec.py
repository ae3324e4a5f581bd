"""The messages of docs/wire.md: a msgpack header, then raw frames."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgpack
import numpy as np
from pydantic import BaseModel, Field, StrictInt, TypeAdapter, ValidationError

from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.layout import Array, Batch
from xrayfeed.protocol.loading import MAX_RECIPE_BYTES

VERSION = 1
MAX_HEADER_BYTES = 2 * MAX_RECIPE_BYTES
# ZeroMQ moves frames of 1 to 4 MiB about twice as fast as frames of 16.
FRAME_BYTES = 4 * 2**20


class Hello(BaseModel):
    type: Literal["hello"] = "hello"


class Welcome(BaseModel):
    type: Literal["welcome"] = "welcome"
    worker: str
    device: str
    ports: list[Annotated[int, Field(ge=1, le=65535)]] = Field(max_length=1024)


class Make(BaseModel):
    type: Literal["make"] = "make"
    recipe: str = Field(max_length=MAX_RECIPE_BYTES)
    seed: StrictInt
    start: StrictInt
    count: StrictInt


class NeedModels(BaseModel):
    type: Literal["need_models"] = "need_models"


class ArrayHeader(BaseModel):
    name: str
    dtype: str
    shape: list[int]


class Tuples(BaseModel):
    type: Literal["tuples"] = "tuples"
    start: int
    count: int
    arrays: list[ArrayHeader]


class Failure(BaseModel):
    type: Literal["error"] = "error"
    cause: Literal["input", "wire", "worker"]
    message: str


Message = Hello | Welcome | Make | NeedModels | Tuples | Failure
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def encode(message: Message) -> bytes:
    return bytes(msgpack.packb({"version": VERSION, **message.model_dump()}))


def decode(header: bytes) -> Message:
    if len(header) > MAX_HEADER_BYTES:
        raise WireError(f"a header of {len(header)} bytes is over the limit of {MAX_HEADER_BYTES}")
    try:
        fields = msgpack.unpackb(header)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or "version" not in fields:
        raise WireError("the peer does not speak xrayfeed's wire; check the address")
    if fields["version"] != VERSION:
        raise WireError(
            f"a peer speaks version {fields['version']!r:.20} of the wire to one that speaks "
            f"version {VERSION}; install the same xrayfeed on both"
        )
    try:
        return _MESSAGE.validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise WireError(f"malformed message: {place} {first['msg']:.200}") from None


def encode_tuples(start: int, batch: Batch) -> list[Any]:
    """The frames of a reply. They share the arrays' memory."""
    frames = [piece for array in batch.values() for piece in _pieces(array)]
    return [encode(_describe(start, batch)), *frames]


def decode_tuples(message: Tuples, frames: Sequence[Any], start: int, into: Batch) -> None:
    """Copy a reply's frames into the arrays that its request was for."""
    sent = {array.name: array for array in message.arrays}
    expected = _describe(start, into)
    if (message.start, sent) != (start, {array.name: array for array in expected.arrays}):
        raise WireError(f"asked for {expected}, but got {message}")
    pieces = [piece for array in message.arrays for piece in _pieces(into[array.name])]
    if [len(piece) for piece in pieces] != [len(frame) for frame in frames]:
        raise WireError("the frames of a reply do not match its header")
    for piece, frame in zip(pieces, frames, strict=True):
        piece[:] = np.frombuffer(frame, np.uint8)


def _describe(start: int, batch: Batch) -> Tuples:
    arrays = [
        ArrayHeader(name=name, dtype=array.dtype.str, shape=list(array.shape))
        for name, array in batch.items()
    ]
    return Tuples(start=start, count=len(batch["image"]), arrays=arrays)


def _pieces(array: Array) -> list[Array]:
    flat = array.reshape(-1).view(np.uint8)
    return [flat[first : first + FRAME_BYTES] for first in range(0, len(flat), FRAME_BYTES)]
