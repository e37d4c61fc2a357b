"""The run directory: JSON and safetensors files, each replaced atomically."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pygkge import __version__
from pygkge.config.schema import Config, restore_config
from pygkge.data.graph import Graph
from pygkge.data.serialization import deserialize_graph, serialize_graph
from pygkge.errors import PygkgeError
from pygkge.files import (
    CHECKPOINT,
    GRAPH,
    HISTORY,
    LABELS,
    LOCK,
    MANIFEST,
    METRICS,
    MODEL,
    STARTING,
    get_temporary_path,
    write_atomically,
)
from pygkge.runs.migration import migrate_settings, migrate_tensors

FORMAT = 3

TensorGroups = dict[str, dict[str, Tensor]]


@dataclass(frozen=True)
class Job:
    """The inputs of a run. ``neighbor_edges`` (``[num_edges, 3]``) replaces train as the neighbour graph."""

    config: Config
    graph: Graph
    neighbor_edges: Tensor | None = None


class RunDirectory:
    """Reads and writes a run. ``run.json`` marks a run, and ``metrics.json``, written last, a finished one.

    The tensor files and the metrics store the run's id, so that a file of another run is detected.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise PygkgeError(f"expected the path of a run directory, not a {type(path).__name__}")
        self.path = Path(path).expanduser()

    @cached_property
    def run_id(self) -> str | None:
        """``None`` for a run that was saved without an id."""
        return self.read_manifest().get("id")

    def has_file(self, name: str) -> bool:
        return (self.path / name).exists()

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Create the directory and hold its exclusive lock, which the OS releases if the process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / LOCK, blocking=False).acquire()
        except Timeout:
            raise PygkgeError(f"another process is writing to {self.path}") from None
        except OSError as error:
            raise PygkgeError(f"cannot write to {self.path}: {error.strerror}") from error
        with lock:
            yield

    def check_unused(self) -> None:
        """Raise unless the directory is absent, empty, or left by an interrupted :meth:`create`."""
        if self.has_file(MANIFEST):
            can_resume = not self.has_file(METRICS) and not self._get_resume_error()
            advice = f", or continue it with --resume {self.path}" if can_resume else ""
            raise PygkgeError(f"{self.path} already holds a run; choose another --out{advice}")
        own_files = {LOCK, get_temporary_path(Path(STARTING)).name}
        other_files = {path.name for path in self.path.glob("*")} - own_files
        if self.path.is_file() or (other_files and not self.has_file(STARTING)):
            raise PygkgeError(f"{self.path} exists and is not an empty directory; choose another --out")

    def check_resumable(self) -> None:
        """Raise if the run has failed, or lacks the weights that it must start from."""
        if error := self._get_resume_error():
            raise PygkgeError(f"{self.path} cannot be finished: {error}")

    def _get_resume_error(self) -> str | None:
        manifest = self.read_manifest()
        if manifest.get("pretrained") and not (self.has_file(CHECKPOINT) or self.has_file(MODEL)):
            return "it lacks the trained weights that it starts from; create it again in a new directory"
        return manifest.get("failure")

    def record_failure(self, reason: str) -> None:
        """Mark the run as not resumable, since training would fail again."""
        self.write_json(MANIFEST, self.read_manifest() | {"failure": reason})

    def create(
        self,
        job: Job,
        initial_state: TensorGroups | None = None,
        pretrained: bool = False,
        encoder: str | None = None,
    ) -> None:
        """Write the settings, a copy of the graph, and any ``initial_state`` as the first checkpoint.

        A ``pretrained`` run gets its weights later, and must never be trained from random ones.
        ``encoder`` is the class name of the encoder that resuming needs.
        """
        self.check_unused()
        self.run_id = uuid.uuid4().hex
        self._write_file(STARTING, Path.touch)  # If interrupted, marks the files here as safe to replace.
        self.remove(CHECKPOINT)
        graph = job.graph
        tensors, labels = serialize_graph(graph)
        if job.neighbor_edges is not None:
            tensors["neighbor_edges"] = job.neighbor_edges.int()
        self.write_tensors(GRAPH, {"graph": tensors})
        self.write_json(LABELS, labels, indent=None)
        if initial_state:
            self.write_tensors(CHECKPOINT, initial_state, history=[])
        manifest = {
            "format": FORMAT,
            "pygkge": __version__,
            "id": self.run_id,
            "pretrained": pretrained or bool(initial_state),
            "name": graph.name,
            "dataset": graph.dataset,
            "files": {str(file): _compute_sha256(file) for file in graph.files if file.is_file()},
            "labels_sha256": _compute_sha256(self.path / LABELS),
            "config": asdict(job.config),
            **({"encoder": encoder} if encoder else {}),
        }
        self.write_json(MANIFEST, manifest)
        self.remove(STARTING)

    def read_manifest(self) -> dict[str, Any]:
        """Return ``run.json``. Raise if it is missing or has a newer format."""
        if not self.has_file(MANIFEST):
            raise PygkgeError(f"{self.path} is not a run directory: it has no {MANIFEST}")
        with self.translate_read_errors(MANIFEST):
            manifest = self.read_json(MANIFEST)
            if manifest["format"] > FORMAT:
                raise PygkgeError(
                    f"{self.path} has run format {manifest['format']}, from a newer pygkge; "
                    f"this one reads up to {FORMAT}, so upgrade it"
                )
        return manifest

    def read_job(self) -> Job:
        """Return the saved graph and settings, migrated to the current format."""
        manifest = self.read_manifest()
        with self.translate_read_errors(MANIFEST):
            config, labels_sha256 = _restore_saved_config(manifest), manifest["labels_sha256"]
            name, dataset = manifest["name"], manifest["dataset"]
        with self.translate_read_errors(LABELS):
            if _compute_sha256(self.path / LABELS) != labels_sha256:
                raise ValueError("its checksum is wrong")
            labels = self.read_json(LABELS)
        tensors = self.read_tensors(GRAPH)[0]["graph"]
        edges = tensors["neighbor_edges"].long() if "neighbor_edges" in tensors else None
        return Job(config, deserialize_graph(tensors, labels, name, dataset), edges)

    def check_data_unchanged(self) -> None:
        """Raise if a data file of the run still exists, but with another checksum."""
        for file, sha256 in self.read_manifest().get("files", {}).items():
            if Path(file).is_file() and _compute_sha256(Path(file)) != sha256:
                raise PygkgeError(
                    f"{file} has changed since this run started; train a new run on it, or move it "
                    "away to resume on the run's own copy of the old data"
                )

    @contextmanager
    def translate_read_errors(self, name: str) -> Iterator[None]:
        """Report an exception in the block as a ``PygkgeError`` that names the damaged file."""
        try:
            yield
        except PygkgeError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
            raise PygkgeError(f"{self.path / name} is missing or damaged: {cause}") from error

    def read_json(self, name: str) -> Any:
        with self.translate_read_errors(name):
            return json.loads((self.path / name).read_bytes())

    def write_json(self, name: str, value: Any, indent: int | None = 2) -> None:
        self._write_file(name, lambda path: path.write_text(json.dumps(value, indent=indent) + "\n"))

    def read_metrics(self) -> dict[str, Any]:
        with self.translate_read_errors(METRICS):
            metrics = dict(self.read_json(METRICS))
            if "train_seconds" not in metrics:
                raise ValueError("it holds no metrics")
        self._check_run_id(METRICS, metrics.pop("run", None))
        return metrics

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        self.write_json(METRICS, {**metrics, "run": self.run_id})

    def _check_run_id(self, name: str, run_id: str | None) -> None:
        if run_id != self.run_id:
            raise PygkgeError(f"{self.path / name} belongs to another run than {MANIFEST} does")

    def read_history(self) -> list[dict[str, Any]]:
        with self.translate_read_errors(HISTORY):
            return [json.loads(line) for line in (self.path / HISTORY).read_bytes().splitlines()]

    def write_history(self, history: list[dict[str, Any]]) -> None:
        self._write_file(
            HISTORY, lambda path: path.write_text("".join(json.dumps(line) + "\n" for line in history))
        )

    def read_tensors(self, name: str) -> tuple[TensorGroups, dict[str, Any]]:
        """Return the tensors of the file ``name`` by group, and its JSON metadata, after verifying both."""
        with self.translate_read_errors(name), safe_open(self.path / name, "pt") as file:
            notes = json.loads(file.metadata()["notes"])
            flat = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            if _compute_crc32(flat) != notes["crc32"]:
                raise ValueError("its checksum is wrong")
        self._check_run_id(name, notes.get("run"))
        groups: TensorGroups = {}
        for key, tensor in flat.items():
            group, _, rest = key.partition("/")
            groups.setdefault(group, {})[rest] = tensor
        return migrate_tensors(groups), notes

    def write_tensors(self, name: str, groups: TensorGroups, **notes: Any) -> None:
        """Save tensors under the keys ``group/key``, with ``notes``, the run id and a checksum as JSON."""
        flat, seen = {}, set()
        for group, tensors in groups.items():
            for key, tensor in tensors.items():
                # safetensors refuses tensors that share memory, as tied weights do.
                storage_pointer = tensor.untyped_storage().data_ptr()
                flat[f"{group}/{key}"] = tensor.detach().to("cpu", copy=storage_pointer in seen).contiguous()
                seen.add(storage_pointer)
        metadata = {"notes": json.dumps({**notes, "run": self.run_id, "crc32": _compute_crc32(flat)})}
        self._write_file(name, lambda path: safetensors.torch.save_file(flat, path, metadata))

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def _write_file(self, name: str, write: Callable[[Path], object]) -> None:
        write_atomically(self.path / name, write, extra_error_type=SafetensorError)


def _restore_saved_config(manifest: dict[str, Any]) -> Config:
    return restore_config(migrate_settings(manifest["config"], manifest["format"]))


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_crc32(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].numpy().data, checksum)
    return checksum
