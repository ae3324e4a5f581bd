"""Results that a notebook shows as a picture."""

from abc import ABC, abstractmethod
from pathlib import Path
from tempfile import TemporaryDirectory

from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.support.files import reserved
from xrayfeed.workflows.arguments import PathLike


class Picture(ABC):
    def save_picture(self, path: PathLike, force: bool = False) -> None:
        """Write the picture as a PNG file."""
        check_png(Path(path))
        with reserved([Path(path)], force):
            self._draw(Path(path))

    def _repr_png_(self) -> bytes:
        with TemporaryDirectory() as folder:
            self._draw(path := Path(folder) / "picture.png")
            return path.read_bytes()

    @abstractmethod
    def _draw(self, path: Path) -> None: ...


def check_png(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"this is a PNG picture, so its name should end in .png, got {path}")
