"""What a supervisor tells its worker process at the start, and what it hears back."""

from pathlib import Path

from pydantic import BaseModel

REPORT_EVERY_S = 0.5


class Assignment(BaseModel):
    device: str
    # How many workers share the machine's cores.
    siblings: int
    key_file: Path | None = None
    # Files and then folders to remove if the pool is killed, and cannot.
    leftovers: list[Path] = []


class Start(BaseModel):
    assignment: Assignment
    name: str
    address: str
    listener: int
    pipe: int
    parent: int


class Report(BaseModel):
    """Counts are since the process started. `device` is empty until it serves."""

    device: str = ""
    tuples: int = 0
    busy_s: float = 0
    task_s: float = 0
    gpu_used_bytes: int | None = None
    recipes: int = 0
    refusals: int = 0
    errors: int = 0
    last_error: str = ""
    ending: bool = False
