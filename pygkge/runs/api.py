"""The public functions that start, finish and evaluate runs."""

import os
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset, HeteroData
from torch_geometric.nn import KGEModel

from pygkge.config.ignored import find_ignored_settings
from pygkge.config.resolve import resolve_config
from pygkge.config.schema import INSTANT, Config, ConfigSource
from pygkge.data.graph import Graph
from pygkge.data.load import load_graph
from pygkge.errors import PygkgeError
from pygkge.evaluation.bare_models import open_scorer
from pygkge.evaluation.function_scorer import ScoreFunction
from pygkge.inference.evaluate import evaluate_scorer
from pygkge.models import (
    MODELS,
    Model,
    build_model,
    get_model_class,
    parse_model_settings,
    resolve_saved_class,
)
from pygkge.models.encoder import EncodedEmbedding
from pygkge.models.neighbor_graph import create_neighbor_triples
from pygkge.progress import log
from pygkge.runs import run_directory
from pygkge.runs.adoption import adopt_model
from pygkge.runs.load import load, resolve_run
from pygkge.runs.pipeline import (
    evaluate_run,
    execute_instant_job,
    execute_job,
    fit_reasoner_and_record,
    initialize_model,
    rank_test_split,
)
from pygkge.runs.run import Run
from pygkge.training.distributed import World
from pygkge.training.hardware import choose_device

StrPath = str | os.PathLike[str]

JOB_ATTRIBUTE = "_pygkge_job"


def train(
    graph: Any,
    model: str | type[Model] | None = None,
    *,
    out: StrPath | None = None,
    config: ConfigSource = None,
    neighbor_graph: Any = None,
    encoder: torch.nn.Module | None = None,
    **settings: Any,
) -> Run:
    """Train a model and rank the test split.

    Args:
        graph: A ``Graph``, or anything that ``load_graph`` takes.
        model: A model's name, "instant", or a subclass of ``Model``. ``None`` selects the default recipe.
        out: A new directory for the run. If ``None``, nothing is saved.
        config: A TOML file or a dict of settings.
        neighbor_graph: For ``conve-neighbor`` and ``conve-fusion``, the edges to aggregate instead of train:
            an ``edge_index`` over the graph's entity ids, or anything that ``load_graph`` takes.
        encoder: A module ``encoder(x, edge_index, edge_type) -> [num_nodes, dim]`` that computes the entity
            vectors. It is trained in place, and the run keeps its final output as its embeddings.
        **settings: Fields of ``Config``, which override ``config``.
    """
    job, cls = create_job(graph, model, config, neighbor_graph, settings)
    if cls is None and encoder is not None:
        raise PygkgeError("instant takes no encoder; name a model, such as 'conve'")
    return (
        execute_job(job, cls, _create_directory_handle(out), encoder=encoder)
        if cls
        else execute_instant_job(job, _create_directory_handle(out))
    )


def create_model(
    model: str | type[Model],
    graph: Any,
    *,
    config: ConfigSource = None,
    neighbor_graph: Any = None,
    encoder: torch.nn.Module | None = None,
    **settings: Any,
) -> Model:
    """Return an untrained model on the CPU, with :func:`train`'s presets, for a custom training loop.

    The initial weights come from torch's global generator. The arguments are those of ``train``.
    """
    job, cls = create_job(graph, model, config, neighbor_graph, settings)
    if cls is None:
        raise PygkgeError("instant has no weights to train; call train(graph, 'instant')")
    network = build_model(cls, job.config, job.graph, job.neighbor_edges, encoder)
    setattr(network, JOB_ATTRIBUTE, job)
    return network


def create_run(model: KGEModel, graph: Any = None, *, out: StrPath | None = None, **settings: Any) -> Run:
    """Wrap a copy of a trained model in a run, and rank the test split.

    Args:
        model: A pygkge model, or any PyG ``KGEModel``.
        graph: The ``Graph`` that it was trained on, or PyG data with its own split. A model from
            :func:`create_model` knows its graph.
        out: A new directory for the run. If ``None``, nothing is saved.
        **settings: ``device``, ``seed``, ``paths`` and the ``path_*`` settings.
    """
    if not isinstance(model, KGEModel):
        raise PygkgeError(f"create_run needs a pygkge model or a PyG KGEModel, not a {type(model).__name__}")
    for name in settings:
        if name not in ("device", "seed") and not name.startswith("path"):
            raise PygkgeError(f"create_run takes device, seed, paths and the path_* settings, not {name}")
    job = getattr(model, JOB_ATTRIBUTE, None)
    if job is None and graph is None:
        raise PygkgeError("create_run needs the model's graph too, unless create_model made the model")
    if (
        job is not None
        and graph is not None
        and not is_same_graph(load_graph(graph, seed=job.config.seed), job.graph)
    ):
        raise PygkgeError("this graph or its split is not the one that create_model got; leave it out")
    if directory := _create_directory_handle(out):
        directory.check_unused()
    metrics: dict[str, Any] = {"train_seconds": 0.0}
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        if job is not None and isinstance(model, Model):
            job, weights = replace(job, config=job.config.replace_settings(settings)), model.state_dict()
            if isinstance(model.node_emb, EncodedEmbedding):
                metrics["encoder"] = type(model.node_emb.encoder).__name__
                weights = {key: value for key, value in weights.items() if not key.startswith("node_emb.")}
                weights |= model.node_emb.to_embedding().state_dict(prefix="node_emb.")
            copy = initialize_model(job, type(model))
            copy.load_state_dict(weights)
        else:
            graph = _get_training_graph(graph)
            config, copy = adopt_model(model, graph, settings)
            job, copy = run_directory.Job(config, graph), copy.to(choose_device(config.device))
        run = Run(job, copy.eval(), metrics=metrics)
        evaluate_run(run, World())
    if out is not None:
        run.save(out)
    return run


def create_job(
    source: Any,
    model: Any,
    config: ConfigSource,
    neighbor_graph: Any,
    settings: dict[str, Any],
    quiet: bool = False,
) -> tuple[run_directory.Job, type[Model] | None]:
    """Return the job that the arguments of :func:`train` describe, and its model class unless instant."""
    user_settings, given_class = parse_model_settings(model, config, settings)
    name = user_settings.get("model", Config.model)
    cls = given_class or (None if name == INSTANT else get_model_class(name))
    if cls is None and neighbor_graph is not None:
        raise PygkgeError("instant takes no neighbour graph; conve-neighbor and conve-fusion do")
    graph = load_graph(source, seed=user_settings.get("seed", Config.seed))
    resolved = resolve_config(graph, user_settings, cls)
    cls = MODELS.get(resolved.model, cls)
    # A config file may list every setting, so its values count as explicit only if they are not defaults.
    explicit_names = {
        name
        for name in user_settings
        if settings.get(name) is not None or user_settings[name] != getattr(Config, name, None)
    }
    if not quiet and (
        ignored := [name for name in find_ignored_settings(cls, resolved) if name in explicit_names]
    ):
        log.warning("with these settings, %s ignores %s", resolved.model, ", ".join(ignored))
    edges = (
        None
        if neighbor_graph is None
        else create_neighbor_triples(_load_edge_index(neighbor_graph, graph), graph)
    )
    return run_directory.Job(resolved, graph, edges), cls


def resume(
    path: StrPath,
    *,
    device: str | None = None,
    model: type[Model] | None = None,
    encoder: torch.nn.Module | None = None,
) -> Run:
    """Finish an interrupted run from its last checkpoint. ``model`` and ``encoder`` are as in ``train``."""
    directory = run_directory.RunDirectory(path)
    job = directory.read_job()
    if directory.has_file(run_directory.METRICS):
        log.info("%s has already finished", directory.path)
        return load(path, device=device or "auto", model=model)
    directory.check_resumable()
    directory.check_data_unchanged()
    job = replace(job, config=job.config.replace_settings({"device": device}))
    if job.config.model == INSTANT:
        return execute_instant_job(job, directory, resuming=True)
    expected = directory.read_manifest().get("encoder")
    if directory.has_file(run_directory.MODEL):  # The final weights hold the encoder's output.
        encoder = None
    elif expected != (None if encoder is None else type(encoder).__name__):
        advice = (
            f"the encoder {expected}: in Python, pass one to resume as encoder=" if expected else "no encoder"
        )
        raise PygkgeError(f"{directory.path} was started with {advice}")
    return execute_job(
        job, resolve_saved_class(job.config.model, model), directory, resuming=True, encoder=encoder
    )


def add_paths(
    run: Run | StrPath, *, out: StrPath | None = None, device: str = "auto", **settings: Any
) -> Run:
    """Return a new run with the same model, and a reasoner fitted with the given ``path_*`` settings."""
    if invalid_names := [name for name in settings if not name.startswith("path_") and name != "all_facts"]:
        raise PygkgeError(
            f"only all_facts and the path_* settings can change without training, not {invalid_names[0]}"
        )
    if directory := _create_directory_handle(out):
        directory.check_unused()
    old = resolve_run(run, device)
    job = replace(old.job, config=old.config.replace_settings({**settings, "paths": True}))
    metrics = {name: value for name, value in old.metrics.items() if name != "test" or not old.config.paths}
    metrics |= metrics.pop("model_alone", {})
    metrics.pop("without_node_data", None)
    new = Run(job, old.model, old.history, metrics)
    fit_reasoner_and_record(new)
    rank_test_split(new)
    if out is not None:
        new.save(out)
    return new


def evaluate(
    model: Run | StrPath | KGEModel | ScoreFunction, graph: Any = None, split: str = "test", **terms: Any
) -> dict[str, Any]:
    """Return the filtered metrics of a run, a ``KGEModel`` or a scoring function, on a split of ``graph``.

    A scoring function maps two id tensors ``(entity, relation)`` of shape ``[rows]`` to scores
    ``[rows, num_nodes]``. The relation id ``r + graph.num_relations`` asks for the heads of relation ``r``.
    A bare model's ids must be the graph's. A run is ranked on its own graph. ``terms`` are the keywords
    of ``Run.evaluate``.
    """
    if isinstance(model, Run | Graph | str | os.PathLike):
        run = resolve_run(model, keep_split=True)
        if graph is not None and not is_same_graph(load_graph(graph, seed=run.config.seed), run.graph):
            raise PygkgeError("this graph or its split is not the run's own; leave it out to use the run's")
        return run.evaluate(split, **terms)
    graph = _get_training_graph(graph)
    with open_scorer(model, graph) as scorer:
        return evaluate_scorer(scorer, graph, split, **terms)


def _get_training_graph(source: Any) -> Graph:
    """Return ``source`` as a ``Graph`` if that cannot change its ids or its test split."""
    if isinstance(source, Graph):
        return source
    first = source[0] if isinstance(source, list | tuple) and source else source
    if isinstance(first, Data | HeteroData | Dataset):
        graph = load_graph(source, split=(0, 0))
        if len(graph.valid) or len(graph.test):
            return graph
    raise PygkgeError(
        "a bare model needs the Graph that it was trained on, from load_graph, or PyG data with its own split"
    )


def _create_directory_handle(out: StrPath | None) -> run_directory.RunDirectory | None:
    return None if out is None else run_directory.RunDirectory(out)


def is_same_graph(a: Graph, b: Graph) -> bool:
    """Return whether two graphs have the same labels and the same splits."""
    same_labels = a.entities == b.entities and a.relations == b.relations
    return same_labels and a.train.equal(b.train) and a.valid.equal(b.valid) and a.test.equal(b.test)


def _load_edge_index(source: Any, graph: Graph) -> Tensor:
    if isinstance(source, Tensor):
        return source
    other = load_graph(source, split=(0, 0))
    return graph.entities.encode(other.entities.labels)[other.edge_index]
