"""Comparison of several models over several seeds, on one split."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import asdict
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pygkge.config.schema import INSTANT, Config, ConfigSource, merge_user_settings
from pygkge.data.graph import Graph
from pygkge.data.load import load_graph
from pygkge.data.serialization import serialize_graph
from pygkge.errors import PygkgeError
from pygkge.models import MODELS, Model, get_model_name, get_own_defaults
from pygkge.progress import log
from pygkge.runs import run_directory
from pygkge.runs.api import StrPath, create_job, is_same_graph, resume, train

DEFAULT, WITH_PATHS = "default", "+paths"
COMPARED_METRICS = ("mrr", "hits@1", "hits@10")


def compare(
    graph: Any,
    models: Sequence[str | type[Model]],
    *,
    seeds: int = 3,
    out: StrPath | None = None,
    config: ConfigSource = None,
    **settings: Any,
) -> pd.DataFrame:
    """Train each model with ``seeds`` seeds; return the mean and standard deviation of metrics and time.

    A model is a name, a name followed by "+paths", "default" for the default recipe, or a subclass of
    ``Model``, which alone gets the settings that its constructor adds. ``out`` keeps every run, so that
    calling this again continues the comparison, or adds models and seeds to it.
    """
    classes = _index_models_by_name([models] if isinstance(models, str | type) else models)
    own_defaults = {name: get_own_defaults(cls) if cls else {} for name, cls in classes.items()}
    if not isinstance(seeds, Integral) or seeds < 1:
        raise PygkgeError(f"seeds must be an integer of at least 1, not {seeds!r}")
    schema = Config.create_subclass(ChainMap(*own_defaults.values()))
    shared_settings = merge_user_settings(config, settings, schema)
    for name in shared_settings.keys() & {"model", "seed"}:
        raise PygkgeError(f"compare sets the {name} of each run itself; drop that setting")
    graph = load_graph(graph)
    if len(graph.get_held_out_triples("test")) == 0:
        raise PygkgeError("there are no held-out test triples to compare on")

    pending_runs = []  # Validate all jobs first, so that an invalid one does not fail hours later.
    for seed in range(seeds):
        for name, cls in classes.items():
            model = name.removesuffix(WITH_PATHS)
            run_settings = {
                key: value
                for key, value in shared_settings.items()
                if hasattr(Config, key) or key in own_defaults[name]
            }
            run_settings |= {"seed": seed} | ({"paths": True} if model != name else {})
            run_settings |= {} if model == DEFAULT else {"model": model}
            job = create_job(graph, cls or run_settings.get("model"), run_settings, None, {}, quiet=True)[0]
            directory = None if out is None else run_directory.RunDirectory(Path(out, f"{name}-seed{seed}"))
            if directory:
                _check_directory_matches(directory, job)
            pending_runs.append((name, run_settings, directory))

    rows = []
    for number, (name, run_settings, directory) in enumerate(pending_runs, 1):
        log.info("run %d of %d: %s, seed %d", number, len(pending_runs), name, run_settings["seed"])
        if directory and directory.has_file(run_directory.METRICS):
            metrics = directory.read_metrics()
        elif directory and directory.has_file(run_directory.MANIFEST):
            metrics = resume(directory.path, device=run_settings.get("device"), model=classes[name]).metrics
        else:
            metrics = train(
                graph, classes[name], out=directory.path if directory else None, config=run_settings
            ).metrics
        fit_seconds = (
            0 if run_settings.get("model") == INSTANT else metrics.get("paths", {}).get("fit_seconds", 0)
        )
        rows.append(
            {"model": name, **metrics["test"]["both"], "seconds": metrics["train_seconds"] + fit_seconds}
        )
    statistics = {"seeds": ("mrr", "size")}
    for key in (*COMPARED_METRICS, "seconds"):
        statistics |= {key: (key, "mean"), f"{key}_std": (key, "std")}
    return pd.DataFrame(rows).groupby("model", sort=False, as_index=False).agg(**statistics)


def _index_models_by_name(models: Sequence[Any]) -> dict[str, type[Model] | None]:
    """Map each model's name to its class if that is the user's own, and otherwise to ``None``."""
    classes: dict[str, type[Model] | None] = {}
    for model in models:
        if isinstance(model, str):
            name, cls = model, None
        elif isinstance(model, type) and issubclass(model, Model):
            name, cls = get_model_name(model), None if model in MODELS.values() else model
        else:
            raise PygkgeError(
                f"give the names of the models to compare, or subclasses of pygkge.Model, not {model!r:.60}"
            )
        if classes.setdefault(name, cls) is not cls:
            raise PygkgeError(f"two different models are named {name}; rename one class")
    if not classes:
        raise PygkgeError("give the names of the models to compare")
    return classes


def _check_directory_matches(directory: run_directory.RunDirectory, job: run_directory.Job) -> None:
    if not directory.has_file(run_directory.MANIFEST):
        return directory.check_unused()
    saved, any_device = directory.read_job(), {"device": None}
    if (
        not is_same_graph(saved.graph, job.graph)
        or not _has_same_attributes(saved.graph, job.graph)
        or asdict(saved.config) | any_device != asdict(job.config) | any_device
    ):
        raise PygkgeError(f"{directory.path} holds a run of other data or settings; choose another --out")


def _has_same_attributes(a: Graph, b: Graph) -> bool:
    """Return whether two graphs have the same edge attributes, node data and negatives."""
    (a_tensors, a_labels), (b_tensors, b_labels) = serialize_graph(a), serialize_graph(b)
    if a_tensors.keys() != b_tensors.keys() or a_labels.get("text") != b_labels.get("text"):
        return False
    computed_keys = ("text", "vectors", "projection.")  # Their rounding depends on the device.
    return all(
        np.array_equal(tensor.numpy(), b_tensors[key].numpy(), equal_nan=True)
        for key, tensor in a_tensors.items()
        if not key.startswith(computed_keys)
    )
