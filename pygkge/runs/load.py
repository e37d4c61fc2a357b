"""Loading of a saved run, or of a data source as an instant run."""

import os
from pathlib import Path
from typing import Any

import torch

from pygkge.config.resolve import resolve_config
from pygkge.config.schema import INSTANT
from pygkge.data.graph import Graph
from pygkge.data.load import load_graph
from pygkge.data.merge import move_all_to_train
from pygkge.data.split import SourceSplit
from pygkge.errors import PygkgeError
from pygkge.files import is_run_directory, record_input
from pygkge.locking import BUILD_LOCK
from pygkge.runs import run_directory
from pygkge.runs.run import Run
from pygkge.training.hardware import choose_device
lazy from pygkge.models import resolve_saved_class, restore_model


def load(path: Any, *, device: str = "auto", model: Any = None) -> Run:
    """Load a finished run. For a custom model, pass its class or an instance: a run stores no code.

    Any other ``path`` that ``load_graph`` accepts gives an ``instant`` run on all of its triples.
    """
    if isinstance(path, torch.nn.Module):
        raise PygkgeError(
            f"expected a run or its directory, not a bare {type(path).__name__}; see create_run"
        )
    if not is_run_directory(path):
        return create_instant_run(move_all_to_train(load_source(path, split=SourceSplit())))
    directory = run_directory.RunDirectory(path)
    job = directory.read_job()
    for file in directory.read_manifest().get("files", ()):  # The data that the run was trained on.
        record_input(file)
    if not directory.has_file(run_directory.METRICS):
        directory.check_resumable()
        raise PygkgeError(
            f"{directory.path} has not finished; continue it with: pygkge train --resume {directory.path}"
        )
    groups, network = directory.read_tensors(run_directory.MODEL)[0], None
    if job.config.model != INSTANT:
        cls, target_device = resolve_saved_class(job.config.model, model), choose_device(device)
        source = model if isinstance(model, torch.nn.Module) else cls
        with (
            BUILD_LOCK,
            torch.random.fork_rng(devices=[]),
            directory.translate_read_errors(run_directory.MODEL),
        ):
            network = restore_model(source, job.config, job.graph, job.neighbor_edges, groups.pop("model"))
        network = network.to(target_device)
    fitted = groups if "rules" in groups else None  # Format 1's reasoner cannot be reused.
    return Run(job, network, directory.read_history(), directory.read_metrics(), directory.path, fitted)


def resolve_run(run: Any, device: str = "auto", *, keep_split: bool = False) -> Run:
    """Return ``run`` if it is a ``Run``, and load it otherwise.

    With ``keep_split``, a data source's valid and test triples stay held out, so that they can be ranked.
    """
    if isinstance(run, Run):
        return run
    if keep_split and not is_run_directory(run) and not isinstance(run, torch.nn.Module):
        return create_instant_run(load_source(run))
    return load(run, device=device)


def load_source(source: Any, **graph_options: Any) -> Graph:
    """Call ``load_graph``, with an error message for an argument that could also have been a run."""
    try:
        return load_graph(source, **graph_options)
    except PygkgeError as error:
        if isinstance(source, str | os.PathLike) and not Path(source).expanduser().is_file():
            raise PygkgeError(f"{source} is not a run directory, and {error}") from error
        raise


def create_instant_run(graph: Graph) -> Run:
    """Return an unsaved ``instant`` run with default settings."""
    return Run(
        run_directory.Job(resolve_config(graph, {"model": INSTANT}), graph),
        None,
        metrics={"train_seconds": 0.0},
    )
