"""CURVE keys and their files. A pool's file lists the trainers that it lets in."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import tomli_w
import zmq
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.loading import read_toml
from xrayfeed.protocol.support.files import atomic

VERSION = 1
POOL_FILE = "pool.key"


def _z85(text: str) -> str:
    try:
        zmq.curve_public(text.encode())
    except zmq.ZMQError:
        raise ValueError("not Z85") from None
    return text


Z85 = Annotated[str, Field(pattern="^[!-~]{40}$"), AfterValidator(_z85)]
KeyPath = str | os.PathLike[str]


class Key(BaseModel):
    format: Literal["xrayfeed-key"] = "xrayfeed-key"
    version: int = VERSION
    secret: Z85 = Field(repr=False)
    pool: Z85
    trainers: dict[str, Z85] = {}

    @property
    def public(self) -> str:
        return str(zmq.curve_public(self.secret.encode()).decode())


def key_path(given: KeyPath | None) -> Path | None:
    path = given or os.environ.get("XRAYFEED_KEY")
    return Path(path).expanduser().absolute() if path else None


def read_key(path: Path) -> Key:
    if not path.is_file():
        raise InputError(f"there is no key file {path}; give one that `xrayfeed keys` made")
    table = read_toml(path)
    if table.get("version", VERSION) != VERSION:
        raise InputError(
            f"{path} is version {table['version']!a:.20}, and this xrayfeed reads keys of "
            f"version {VERSION}; upgrade xrayfeed"
        )
    try:
        return Key.model_validate(table)
    except ValidationError:
        # Pydantic's message would show the secret.
        raise InputError(
            f"{path} is no key file, or is damaged; `xrayfeed keys` makes one"
        ) from None


def find_key(given: KeyPath | None) -> Key | None:
    return read_key(path) if (path := key_path(given)) else None


def read_pool_key(path: Path) -> Key:
    key = read_key(path)
    if key.public != key.pool:
        raise InputError(f"{path} is a trainer's key; a pool needs {POOL_FILE}")
    return key


class KeyFiles(NamedTuple):
    pool: Path
    trainers: list[Path]


def make_keys(folder: KeyPath = "keys", trainers: Sequence[str] = ("trainer",)) -> KeyFiles:
    """Add a key for each trainer to the folder's pool key, which is made if it is missing."""
    folder = Path(folder)
    pool_path = folder / POOL_FILE
    paths = {name: folder / f"{name}.key" for name in trainers}
    if pool_path.exists():
        # Added to and not written anew, so that its owner's comments stay.
        pool, text = read_pool_key(pool_path), pool_path.read_text("utf-8-sig").rstrip() + "\n"
    else:
        public, secret = _new_pair()
        text = _toml(pool := Key(secret=secret, pool=public))
    if "trainers" not in pool.model_fields_set:
        text += "\n[trainers]\n"
    for name, path in paths.items():
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name) or path.name.lower() == POOL_FILE:
            raise InputError(f"a trainer's name is one word other than pool, got {name}")
        if path.exists() or name in pool.trainers:
            raise InputError(
                f"{name} has a key already; give `trainers` another name, or, to replace the key, "
                f"delete {path} and its line in {pool_path}"
            )
    for name, path in paths.items():
        public, secret = _new_pair()
        text += tomli_w.dumps({name: public})
        _write(path, _toml(Key(secret=secret, pool=pool.pool)))
    _write(pool_path, text)
    return KeyFiles(pool_path, list(paths.values()))


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def _toml(key: Key) -> str:
    return tomli_w.dumps(key.model_dump(exclude={"trainers"}))


def _write(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.touch(mode=0o600)
        draft.write_text(text, "utf-8")
