"""Reads STL, OBJ, PLY and 3MF files as each material's triangles."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from xrayfeed.generator.models.model import MAX_MATERIALS
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.layout import Array
from xrayfeed.protocol.recipes.job import MAX_MODEL_FILE_BYTES
from xrayfeed.protocol.recipes.schema.sources import MESH_SUFFIXES, ModelSource

MATERIAL = "solid"


def read_parts(data: bytes, source: ModelSource, origin: str) -> dict[str, Array]:
    """By material, (triangle, corner, axis) in mm. An archive has a file named after each."""
    parts: dict[str, list[Array]] = {}
    for name, suffix, content in _files(data, source, origin):
        objects = _objects(content, suffix, source.unit_mm, f"{origin}, {name}" if name else origin)
        titles = {title for title, _ in objects}
        is_assembly = not name and 1 < len(titles) <= MAX_MATERIALS
        for title, corners in objects:
            parts.setdefault(title if is_assembly else name or MATERIAL, []).append(corners)
    return {name: np.concatenate(each) for name, each in parts.items()}


def _files(data: bytes, source: ModelSource, origin: str) -> Iterator[tuple[str, str, bytes]]:
    if not source.is_archive:
        yield MATERIAL, "stl", data
        return
    try:
        with _opened(data) as archive:
            for member in archive.namelist()[: MAX_MATERIALS + 1]:
                name, _, suffix = member.rpartition(".")
                yield name, suffix.lower(), archive.read(member)
    except (zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{origin} is no archive of meshes, or is damaged: {error}") from None


def _opened(data: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_FILE_BYTES:
        raise ValueError("it holds over 1 GiB")
    return archive


def _objects(
    data: bytes, suffix: str, unit_mm: float | None, origin: str
) -> list[tuple[str, Array]]:
    import trimesh

    objects = []
    try:
        if f".{suffix}" not in MESH_SUFFIXES:
            raise ValueError(suffix)
        if suffix == "3mf":
            _opened(data).close()
        # With no materials, it opens no other file.
        options: dict[str, Any] = {"process": False, "skip_materials": True, "split_objects": True}
        scene: Any = trimesh.load_scene(io.BytesIO(data), suffix, **options)
        for node in scene.graph.nodes_geometry:
            placing, name = scene.graph[node]
            mesh = scene.geometry[name]
            to_mm = unit_mm or trimesh.units.unit_conversion(mesh.units or "mm", "mm")
            corners = trimesh.transform_points(mesh.vertices, placing)[mesh.faces] * to_mm
            objects.append((str(name), corners[:, :: 1 if np.linalg.det(placing) > 0 else -1]))
    except MemoryError:
        raise
    # Each format's reader has its own ways to fail.
    except Exception:
        objects = []
    if not (objects and all(len(each) and np.isfinite(each).all() for _, each in objects)):
        article = "an" if suffix in ("stl", "obj") else "a"
        raise InputError(
            f"{origin} is not {article} {suffix.upper()} mesh, or is damaged; export it again"
        )
    return objects
