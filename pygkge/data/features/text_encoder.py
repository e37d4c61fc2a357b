"""Sentence embeddings from a frozen encoder, cached on disk."""

import hashlib
import sqlite3
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pygkge.data.datasets.catalog import get_data_home
from pygkge.errors import PygkgeError, require_extra
from pygkge.ops.devices import choose_device
from pygkge.ops.precision import get_native_dtype
from pygkge.progress import create_progress_bar, log

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CACHE_FILE = "text-vectors.sqlite"
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}
_SAVE_INTERVAL = 4096
_MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]  # neither code nor pickles


def resolve_model_name(model: str) -> str:
    """Return the absolute path of ``model`` if it is a directory, and otherwise the hub name unchanged."""
    directory = Path(model).expanduser()
    return str(directory.resolve()) if model and directory.is_dir() else model


def encode_texts(texts: list[str], model: str, device: str = "auto") -> Tensor:
    """Return ``[len(texts), dim]`` float16 unit vectors. The encoder is loaded only on a cache miss."""
    prefix = _compute_fingerprint(model)
    keys = {text: hashlib.sha256(f"{prefix}\0{text}".encode()).digest()[:16] for text in texts}
    vector_by_key = _read_cache(keys.values())
    if missing := [text for text, key in keys.items() if key not in vector_by_key]:
        encoder, can_save = _load_encoder(model, device), True
        log.info("encoding %s texts with %s", f"{len(missing):,}", model)
        with create_progress_bar("encoding", len(missing), "text") as bar:
            for start in range(0, len(missing), _SAVE_INTERVAL):  # An interrupted job keeps its work.
                new_vectors = dict[bytes, bytes]()
                for batch, vectors in _encode_batches(encoder, missing[start : start + _SAVE_INTERVAL]):
                    new_vectors |= {
                        keys[text]: row.tobytes() for text, row in zip(batch, vectors, strict=True)
                    }
                    bar.update(len(batch))
                vector_by_key |= new_vectors
                can_save = can_save and _write_cache(new_vectors)
    buffer = bytearray().join(vector_by_key[keys[text]] for text in texts)
    return torch.frombuffer(buffer, dtype=torch.float16).view(len(texts), -1)


def _compute_fingerprint(model: str) -> str:
    """Return the cache key prefix. A local model may be retrained, so it includes file sizes and mtimes."""
    files = sorted(Path(model).rglob("*.safetensors")) if Path(model).is_absolute() else []
    return model + "".join(f" {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files)


def _read_cache(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """Return the cached vectors of ``keys``; none if the cache is missing or unreadable."""
    uri = f"{(get_data_home() / CACHE_FILE).absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, timeout=60, uri=True)) as cache:
        cache.execute("BEGIN")  # one lock for all the reads
        return dict(
            row for key in keys for row in cache.execute("SELECT * FROM vectors WHERE key = ?", [key])
        )
    return {}


def _write_cache(vectors: dict[bytes, bytes]) -> bool:
    """Store ``vectors`` and return whether that succeeded. SQLite serialises concurrent writers."""
    path = get_data_home() / CACHE_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as cache, cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", vectors.items())
    except (OSError, sqlite3.Error) as error:
        log.warning("cannot cache the text vectors in %s, so they will be encoded again: %s", path, error)
        return False
    return True


def _load_encoder(model: str, device_name: str = "auto") -> Any:
    with require_extra("text", "encoding text"):
        from huggingface_hub import snapshot_download
        from sentence_transformers import SentenceTransformer
    device = choose_device(device_name)
    try:
        directory = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=_MODEL_FILES)
        # The library would fall back to a pickle for the layers after the transformer.
        for pickle in Path(directory).rglob("pytorch_model.bin"):
            if not any(pickle.parent.glob("*.safetensors")):
                raise ValueError(f"{pickle} is a pickle")
        options = {"use_safetensors": True, "dtype": get_native_dtype(device)}
        return SentenceTransformer(
            directory, device=str(device), trust_remote_code=False, model_kwargs=options
        )
    except Exception as error:  # Three libraries and their HTTP client each have errors of their own.
        cause = textwrap.shorten(str(error), 200, placeholder=" ...")
        raise PygkgeError(
            f"cannot load the text model {model!r} ({cause}); give --text-model a hub name, or a directory "
            "made by `hf download NAME --local-dir DIR`, with safetensors weights and no custom code"
        ) from None


def _encode_batches(encoder: Any, texts: list[str]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield batches of texts and their vectors, grouped by token count to minimise padding."""
    tokens = encoder.tokenizer(texts, truncation=True)["input_ids"]
    remaining = sorted(zip(map(len, tokens), texts, strict=True), reverse=True)
    while remaining:
        size = max(1, _BATCH_TOKENS[encoder.device.type] // remaining[0][0])
        batch, remaining = [text for _, text in remaining[:size]], remaining[size:]
        vectors = encoder.encode(batch, batch_size=size, convert_to_tensor=True, show_progress_bar=False)
        yield batch, torch.nn.functional.normalize(vectors.float()).half().cpu().numpy()
