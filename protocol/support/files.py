"""Writing results so that none is lost or left half-written."""

import errno
import fcntl
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import chain, count
from pathlib import Path

from xrayfeed.protocol.errors import InputError

# The names that `atomic` writes to first.
DRAFTS = "." + "[0-9a-f]" * 8 + "-*"


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(
                f"{path} exists; choose another name, or pass `force=True` to replace it"
            )


def refuse_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], force: bool
) -> None:
    """Not even `force` lets a result replace what it is made from, or another result."""
    taken = {path.resolve() for path in inputs if path}
    for output in filter(None, outputs):
        if any(path.is_relative_to(output.resolve()) for path in taken):
            raise InputError(f"{output} is an input or another result too; choose another name")
        if not force:
            refuse_existing(output)
        taken.add(output.resolve())


def unused(path: Path) -> Path:
    """The path, or the first free one with a number after its name."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        with naming(path):
            yield draft
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error in writing, such as a full disk's, names no file by itself."""
    try:
        yield
    except OSError as error:
        if error.filename and not Path(error.filename).match(DRAFTS):
            raise
        cause = error.strerror or f"{error}; the disk may be full"
        raise OSError(error.errno or errno.EIO, f"cannot write: {cause}", str(path)) from None


@contextmanager
def reserved(outputs: Iterable[Path | None], force: bool) -> Iterator[None]:
    """For writing results that were free when their work began, and may be another's by now."""
    if not (paths := list(filter(None, outputs))):
        yield
        return
    first, *others = paths
    first.parent.mkdir(parents=True, exist_ok=True)
    lock = first.with_name(f".{sha256(os.fsencode(first.name)).hexdigest()[:8]}-lock")
    with _locked(
        os.open(lock, os.O_RDWR | os.O_CREAT, 0o666), f"another command is writing {first}"
    ):
        try:
            if not force:
                refuse_existing(first, *others)
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def claimed(folder: Path, who: str) -> Iterator[None]:
    """Keep others out. The system lifts the lock when its process ends, however it does."""
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(os.open(folder, os.O_RDONLY), f"another {who} is at work in {folder}"):
        yield


@contextmanager
def _locked(descriptor: int, holder: str) -> Iterator[None]:
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{holder}; stop it first") from None
        except OSError:
            pass  # Some network file systems have no locks, and writing there must still work.
        yield
    finally:
        os.close(descriptor)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(data)
        file.flush()
        # Or a machine that goes down could keep the new name and lose the content.
        os.fsync(file.fileno())
