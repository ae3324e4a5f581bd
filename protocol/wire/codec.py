"""Messages as frames: a msgpack header, then raw bytes."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Annotated, Any

import msgpack
import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from xrayfeed.protocol.errors import WireError
from xrayfeed.protocol.layout import Array, Batch, packed_offsets
from xrayfeed.protocol.recipes.job import MAX_MODEL_FILE_BYTES
from xrayfeed.protocol.recipes.loading import MAX_RECIPE_BYTES
from xrayfeed.protocol.wire.messages import ArrayHeader, BlockAddress, Load, Message, Tuples

VERSION = 2
MAX_HEADER_BYTES = 2 * MAX_RECIPE_BYTES
# ZeroMQ moves frames of 1 to 4 MiB about twice as fast as frames of 16.
FRAME_BYTES = 4 * 2**20

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def encode(message: Message) -> bytes:
    return bytes(msgpack.packb({"version": VERSION, **message.model_dump(mode="json")}))


def decode(header: bytes) -> Message:
    if len(header) > MAX_HEADER_BYTES:
        raise WireError(f"a header of {len(header)} bytes is over the limit of {MAX_HEADER_BYTES}")
    try:
        # msgpack sets memory aside for whatever length a list claims.
        fields = msgpack.unpackb(header, max_array_len=4096, max_map_len=4096)
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or type(fields.get("version")) is not int:
        raise WireError("the peer does not speak xrayfeed's wire; check the address")
    if fields["version"] != VERSION:
        raise WireError(
            f"a peer speaks version {fields['version']} of the wire to one that speaks "
            f"version {VERSION}; install the same xrayfeed on both"
        )
    if not isinstance(fields.get("type"), str):
        raise WireError("malformed message: it has no type")
    try:
        return _MESSAGE.validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise WireError(f"malformed message: {place} {first['msg']!a:.200}") from None


def encode_load(recipe_json: str, model_files: Sequence[bytes] = ()) -> list[Any]:
    request = Load(recipe=recipe_json, model_bytes=[len(file) for file in model_files])
    return [encode(request), *_pieces(np.frombuffer(file, np.uint8) for file in model_files)]


def decode_models(request: Load, frames: Sequence[Any]) -> list[bytes]:
    sizes = request.model_bytes
    if max(sizes, default=0) > MAX_MODEL_FILE_BYTES:
        raise WireError(f"a model of {max(sizes):,} bytes is over the limit of 1 GiB")
    firsts = [range(0, size, FRAME_BYTES) for size in sizes]
    expected = [min(FRAME_BYTES, each.stop - first) for each in firsts for first in each]
    if expected != [len(frame) for frame in frames]:
        raise WireError("the frames of a request do not match its model_bytes")
    rest = iter(frames)
    return [b"".join(islice(rest, len(each))) for each in firsts]


def encode_tuples(
    start: int, batch: Batch, block: BlockAddress | None = None, **stage_s: float
) -> list[Any]:
    """The frames of a reply. They share the arrays' memory, unless that is in a `block`."""
    arrays = [
        ArrayHeader(name=name, dtype=array.dtype.str, shape=list(array.shape))
        for name, array in batch.items()
    ]
    header = Tuples(start=start, count=len(batch["image"]), arrays=arrays, block=block, **stage_s)
    return [encode(header), *([] if block else _pieces(batch.values()))]


def match_tuples(
    message: Tuples, frames: Sequence[Any], block: Array | None, start: int, into: Batch
) -> list[tuple[Array, Array]]:
    """Pair the bytes of a reply with their places in the arrays that the request was for."""
    asked = sorted((name, each.dtype.str, list(each.shape)) for name, each in into.items())
    got = sorted((each.name, each.dtype, each.shape) for each in message.arrays)
    if (message.start, got) != (start, asked):
        raise WireError(
            f"asked for start={start} {asked}, but got start={message.start} {got!a:.1000}"
        )
    arrays = [into[each.name] for each in message.arrays]
    if block is None:
        targets, sources = _pieces(arrays), [np.frombuffer(frame, np.uint8) for frame in frames]
    else:
        targets = [_bytes(each) for each in arrays]
        offsets = packed_offsets(map(len, targets))
        sources = [block[at : at + len(each)] for at, each in zip(offsets, targets, strict=False)]
    if list(map(len, targets)) != list(map(len, sources)):
        raise WireError("the frames of a reply do not match its header")
    return list(zip(targets, sources, strict=True))


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _pieces(arrays: Iterable[Array]) -> list[Array]:
    flats = map(_bytes, arrays)
    return [
        flat[at : at + FRAME_BYTES] for flat in flats for at in range(0, len(flat), FRAME_BYTES)
    ]
