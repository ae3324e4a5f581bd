"""Writes a range of tuples into a folder, and goes on where an earlier start ended.

A tuple is in the data set once its line is in the list, which is only ever added to.
"""

import json
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from xrayfeed.generator.compute.jit import core_count
from xrayfeed.generator.export.formats import FOLDERS, FORMATS, Entry, Format, image_of
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.versions import code_digest
from xrayfeed.protocol.comparison import other_objects
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import PER_DEFECT, Batch, all_fields, check_range, layout, tuple_bytes
from xrayfeed.protocol.recipes.job import Job, sha256
from xrayfeed.protocol.recipes.recipe import Recipe
from xrayfeed.protocol.runs import MODELS, RECIPE
from xrayfeed.protocol.splits import index_in, split_of
from xrayfeed.protocol.support.files import DRAFTS, atomic, claimed, naming, write_bytes
from xrayfeed.protocol.support.progress import tracked

FORMAT, VERSION = "xrayfeed-export", 1
MANIFEST, LIST = "manifest.json", "tuples.jsonl"
_BATCH_BYTES, _MOST_IN_A_BATCH = 2**24, 256
_COMPARED = 24
# White is set by the first few tuples of a seed, a little above their thickest parts.
_WHITE_TUPLES, _WHITE_QUANTILE, _WHITE_MARGIN = 16, 0.999, 1.5
# An export goes on only if these are the same.
_SETTINGS = ("layout", "recipe", "labels", "seed", "start")
_CALLED = {"layout": "format", "start": "split or start"}
_TUPLE_FILE = re.compile(r"(\d{9,19})\.(npz|tif|png|txt)")


def export_tuples(
    recipe: Recipe,
    folder: Path,
    kind: str,
    indices: range,
    seed: int,
    device: str,
    force: bool,
    split: str = "train",
) -> dict[str, Any]:
    """`indices` count within the split. Return the manifest, and how many were `written` now."""
    indices = range(first := index_in(split, indices.start), first + len(indices))
    job = Job.load(
        recipe.with_labels(*(n for n in FORMATS[kind].labels if n in all_fields(recipe)))
    )
    recipe = job.recipe
    for index in (indices.start, indices.stop - 1):
        check_range(recipe, seed, index, 1)
    FORMATS[kind](recipe, 1)
    manifest = _manifest(job, kind, indices, seed)
    # Once before the models load, which takes time, and again when no other export can interfere.
    _earlier(folder, manifest, force)
    source = TupleSource(job, device)
    with claimed(folder, "export"), naming(folder):
        if not (earlier := _earlier(folder, manifest, force)):
            _clear(folder)
        manifest["white"] = earlier["white"] if earlier else _white(source, seed)
        writer, (done, end_bytes) = FORMATS[kind](recipe, manifest["white"]), _whole_part(folder)
        if done > len(indices):
            raise InputError(f"{folder} holds {done:,} tuples already; ask for at least that many")
        if earlier and done == len(indices):
            manifest["code"] = earlier.get("code")
        elif earlier and done and earlier.get("code") != manifest["code"]:
            _check_same_tuples(source, writer, folder, indices[:done], seed)
        _check_room(folder, (len(indices) - done) * layout(recipe)["image"].nbytes // 8)
        write_bytes(folder / MANIFEST, json.dumps(manifest, indent=2).encode())
        job.save(folder / RECIPE)
        for draft in folder.rglob(DRAFTS):
            draft.unlink()
        # Those that are still to come are replaced one by one.
        _remove_tuples(folder, kept=indices)
        _write(source, writer, folder, indices[done:], seed, end_bytes)
        writer.finish(folder, partial(_entries, folder))
        manifest["is_complete"] = True
        write_bytes(folder / MANIFEST, json.dumps(manifest, indent=2).encode())
    return manifest | {"written": len(indices) - done}


def _manifest(job: Job, kind: str, indices: range, seed: int) -> dict[str, Any]:
    names: tuple[str, ...] = ("channel_names", "class_names", "kind_names", "fraction_names")
    names += ("pose_names",) * ("pose" in job.recipe.labels)
    return {
        "format": FORMAT,
        "version": VERSION,
        "data": "synthetic",
        "xrayfeed": version("xrayfeed"),
        "code": code_digest(),
        "layout": kind,
        "recipe": job.fingerprint,
        "labels": sorted(job.recipe.labels),
        "seed": seed,
        "split": split_of(indices.start),
        "start": indices.start,
        "tuples": len(indices),
        "is_complete": False,
        **{name: getattr(job.recipe, name) for name in names if hasattr(job.recipe, name)},
    }


def _earlier(folder: Path, manifest: dict[str, Any], force: bool) -> dict[str, Any] | None:
    """The manifest of the export that this one continues, if there is one."""
    if not folder.exists() or (
        folder.is_dir() and set(folder.iterdir()) <= set(folder.glob(DRAFTS))
    ):
        return None
    try:
        found: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        is_ours = found["format"] == FORMAT
        is_newer, settings = (
            found["version"] > VERSION,
            [found[key] for key in (*_SETTINGS, "white")],
        )
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours:
        raise InputError(f"{folder} exists and is no export; choose a new or an empty folder")
    if force:
        return None
    if is_newer:
        raise InputError(f"{folder} is an export of version {found['version']}; upgrade xrayfeed")
    for key, value in zip(_SETTINGS, settings, strict=False):
        if value != manifest[key]:
            raise InputError(
                f"{folder} was exported with another {_CALLED.get(key, key)}; "
                "choose another folder, or pass `force=True` to replace it"
            )
    return found


def _check_same_tuples(
    source: TupleSource, writer: Format, folder: Path, done: range, seed: int
) -> None:
    """Other code wrote these, and this code may add to them only if it draws the same objects."""
    count = int(np.clip(_BATCH_BYTES // tuple_bytes(source.recipe), 1, min(len(done), _COMPARED)))
    made, entries = source.generate(seed, done.start, count), list(islice(_entries(folder), count))
    kept = {
        name: np.array([entry[name] for entry in entries], array.dtype)
        for name, array in made.items()
        if name in entries[0]
    }
    paths = (folder / image_of(entry) for entry in entries)
    kept["image"] = np.array(list(map(writer.read_image, paths, made["image"])))
    if found := other_objects(made, kept):
        raise InputError(
            f"{folder} was exported by other code, which made other tuples ({found}); go on with "
            "that xrayfeed, choose another folder, or pass `force=True` to replace it"
        )


def _clear(folder: Path) -> None:
    """Remove only what an export wrote, and leave what the user has put beside it."""
    summaries = (LIST, "labels.csv", "annotations.json", "data.yaml", "train.txt", "val.txt")
    for name in summaries:
        (folder / name).unlink(missing_ok=True)
    _remove_tuples(folder, kept=range(0))
    for path in (folder / MODELS).glob("[0-9a-f]" * 16 + ".*"):
        path.unlink()


def _remove_tuples(folder: Path, kept: range) -> None:
    """By their names, since a killed export has written files that its list does not hold."""
    for inner in (folder / name for name in FOLDERS):
        if inner.is_dir():
            for path in list(inner.iterdir()):
                if (named := _TUPLE_FILE.fullmatch(path.name)) and int(named[1]) not in kept:
                    path.unlink()
            with suppress(OSError):
                inner.rmdir()


def _white(source: TupleSource, seed: int) -> float:
    images = (source.generate(seed, index, 1)["image"] for index in range(_WHITE_TUPLES))
    # The median keeps one image's dead line or lump of steel from darkening all others.
    brightest = np.median([np.quantile(image, _WHITE_QUANTILE) for image in images])
    return float(f"{_WHITE_MARGIN * brightest:.2g}") if brightest > 0 else 1.0


def _check_room(folder: Path, least_bytes: int) -> None:
    if least_bytes > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"that many tuples take over {least_bytes / 1e9:.3g} GB, and {free / 1e9:.3g} GB are "
            f"free in {folder}; ask for fewer"
        )


def _lines(folder: Path) -> Iterator[tuple[Entry, int]]:
    """The list's entries up to the first broken line, each with its length."""
    if (folder / LIST).exists():
        with (folder / LIST).open("rb") as file:
            for line in file:
                try:
                    yield json.loads(line[: line.index(b"\n")]), len(line)
                except ValueError:
                    return


def _entries(folder: Path) -> Iterator[Entry]:
    return (entry for entry, _ in _lines(folder))


def _whole_part(folder: Path) -> tuple[int, int]:
    """How many tuples at the list's start have their files intact, and where their lines end."""

    def is_whole(file: dict[str, Any]) -> bool:
        path = folder / file["path"]
        return bool(path.is_file() and sha256(path.read_bytes()) == file["sha256"])

    count = end_bytes = 0
    listed = sum(1 for _ in _lines(folder))
    for entry, length in (
        tracked(_lines(folder), listed, "Checking what is there") if listed else ()
    ):
        if not all(map(is_whole, entry["files"])):
            break
        count, end_bytes = count + 1, end_bytes + length
    return count, end_bytes


def _write(
    source: TupleSource, writer: Format, folder: Path, indices: range, seed: int, at_bytes: int
) -> None:
    size = int(np.clip(_BATCH_BYTES // tuple_bytes(source.recipe), 1, _MOST_IN_A_BATCH))
    with (folder / LIST).open("ab") as listed, ThreadPoolExecutor(core_count()) as pool:
        listed.truncate(at_bytes)
        for first in tracked(indices[::size], len(indices[::size]), "Exporting"):
            some = range(first, min(first + size, indices.stop))
            batch = source.generate(seed, first, len(some)) | {"index": np.array(some)}
            ones = ({name: array[n] for name, array in batch.items()} for n in range(len(some)))
            listed.writelines(pool.map(partial(_write_one, writer, folder), ones))
            listed.flush()


def _write_one(writer: Format, folder: Path, one: Batch) -> bytes:
    """Return its line of the list."""
    one |= {name: one[name][one["kinds"] >= 0] for name in PER_DEFECT if name in one}
    entry: Entry = {name: value.item() for name, value in one.items() if not value.ndim}
    entry |= {"pose": one["pose"].tolist()} if "pose" in one else {}
    entry |= {"defects": writer.defects(one)} if "kinds" in one else {}
    entry["files"] = []
    for name, data in writer.files(f"{entry['index']:09}", one).items():
        with atomic(folder / name) as draft:
            draft.write_bytes(data)
        entry["files"].append({"path": name, "bytes": len(data), "sha256": sha256(data)})
    return f"{json.dumps(entry)}\n".encode()
