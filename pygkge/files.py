"""Atomic file writes that never replace an input or a file of a run."""

import os
from collections.abc import Callable
from pathlib import Path

from pygkge.errors import PygkgeError

MANIFEST, LABELS, METRICS, HISTORY = "run.json", "labels.json", "metrics.json", "history.jsonl"
GRAPH, MODEL, CHECKPOINT = "graph.safetensors", "model.safetensors", "checkpoint.safetensors"
LOCK, STARTING = ".lock", ".starting"
RUN_FILES = (MANIFEST, LABELS, METRICS, HISTORY, GRAPH, MODEL, CHECKPOINT, LOCK, STARTING)

_input_files: set[Path] = set()
"""The resolved path of each file that this process has read as input."""
_output_times: dict[Path, int] = {}
"""The ``st_mtime_ns`` of each output file that this process has written."""


def record_input(path: str | os.PathLike[str]) -> None:
    """Protect a file from :func:`write_output_file`, unless it is an unmodified output of this process."""
    _input_files.add(Path(path).expanduser().resolve())


def reset_file_records() -> None:
    """Reset the record of inputs and outputs, at the start of a command."""
    _input_files.clear()
    _output_times.clear()


def check_replaceable(path: Path) -> None:
    """Raise if ``path`` is a recorded input or a file of a run, through any path, symlink or hard link."""
    for candidate_path in (path, path.resolve()):
        if candidate_path.name.lower() in RUN_FILES and (candidate_path.parent / GRAPH).exists():
            raise PygkgeError(f"{path} is a part of the run in {candidate_path.parent}; choose another name")
    if not path.exists() or _output_times.get(path.resolve()) == path.stat().st_mtime_ns:
        return
    for input_file in _input_files.copy():
        if input_file.exists() and input_file.samefile(path):
            raise PygkgeError(
                f"cannot write {path}: it would replace the input {input_file}; choose another name"
            )


def is_run_directory(path: object) -> bool:
    """Return whether ``path`` holds a run, including a damaged or interrupted one."""
    if not isinstance(path, str | os.PathLike):
        return False
    return any(Path(path, name).expanduser().exists() for name in (MANIFEST, GRAPH, MODEL, STARTING))


def write_output_file(path: Path, write: Callable[[Path], object]) -> None:
    """Write a user's output file atomically, after :func:`check_replaceable`."""
    check_replaceable(path)
    check_replaceable(get_temporary_path(path))
    write_atomically(path, write)
    _output_times[path.resolve()] = path.stat().st_mtime_ns


def get_temporary_path(path: Path) -> Path:
    """Return the file that :func:`write_atomically` fills before renaming it to ``path``."""
    return path.with_name(f".draft.{path.name}")


def write_atomically(
    path: Path, write: Callable[[Path], object], extra_error_type: type[Exception] = OSError
) -> None:
    """Call ``write`` on a temporary file, then rename it to ``path``. On failure, ``path`` is unchanged."""
    temporary_path = get_temporary_path(path)
    try:
        temporary_path.unlink(missing_ok=True)  # A leftover could be a link to another file.
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        write(temporary_path)
        temporary_path.chmod(mode)  # safetensors would leave its files readable by their owner alone.
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except (OSError, extra_error_type) as error:
        raise PygkgeError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error
    finally:
        if temporary_path.is_file():
            temporary_path.unlink()
