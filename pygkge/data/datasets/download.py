"""Checksummed downloads of the built-in datasets."""

import logging
import shutil
import sys
import tarfile
from pathlib import Path

import pooch
from filelock import FileLock

from pygkge.data.datasets.catalog import SPLIT_FILES, Dataset
from pygkge.errors import PygkgeError
from pygkge.progress import log

RETRY_COUNT = 3


def fetch_dataset(dataset: Dataset) -> Path:
    """Return the dataset's directory, after downloading its files if they are not cached."""
    directory = dataset.directory
    if dataset.is_cached:
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_name(f".{dataset.name}.lock")):
            if not dataset.is_cached:  # Another process may have fetched it meanwhile.
                _download_files(dataset, directory)
    except (OSError, ValueError) as error:
        urls = " ".join(f"{dataset.url}/{name}" for name in dataset.downloads)
        raise PygkgeError(
            f"could not download {dataset.name} ({_describe_failure(error)}); "
            f"put {', '.join(SPLIT_FILES)} in {directory} yourself, from {urls}"
        ) from error
    return directory


def _describe_failure(error: OSError | ValueError) -> str:
    """pooch raises a plain ValueError for a wrong checksum, and requests' OSErrors for the network."""
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason}"
    if type(error) is ValueError:
        return "wrong checksum"
    return getattr(error, "strerror", None) or type(error).__name__


def _download_files(dataset: Dataset, directory: Path) -> None:
    """Download and extract in a staging directory, so that ``directory`` only receives complete files."""
    log.info("downloading %s (%s; terms: %s) to %s", dataset.name, dataset.credit, dataset.terms, directory)
    staging_directory = directory.with_name(f".{dataset.name}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)  # Left by a killed process.
    files = pooch.Pooch(
        staging_directory, f"{dataset.url}/", dict(dataset.downloads), retry_if_failed=RETRY_COUNT
    )
    previous_level = pooch.get_logger().level
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        for name in dataset.downloads:
            files.fetch(name, progressbar=sys.stderr.isatty())
            if name.endswith(".tar.gz"):
                _extract_archive(staging_directory / name)
        directory.mkdir(exist_ok=True)
        # train.txt is moved last, because a directory without it is never loaded as a graph.
        for path in sorted(staging_directory.glob("*.txt"), key=lambda path: path.name == "train.txt"):
            if not (directory / path.name).exists():
                path.replace(directory / path.name)
    finally:
        pooch.get_logger().setLevel(previous_level)
        shutil.rmtree(staging_directory, ignore_errors=True)


def _extract_archive(path: Path) -> None:
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in SPLIT_FILES and (content := archive.extractfile(member)):
                path.with_name(name).write_bytes(content.read())
