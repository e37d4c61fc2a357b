"""Resolution of a run's settings: defaults < graph statistics < presets < config file < flags."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pygkge.config.edge_masking import choose_edge_masking
from pygkge.config.preset_files import read_presets, select_model_presets
from pygkge.config.schema import INSTANT, Config
from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.errors import PygkgeError
from pygkge.ops.shapes import find_image_shape
lazy from pygkge.models import find_built_in_parent, get_config_class, get_model_class, get_own_defaults

MAX_ENTITIES_FOR_1N = 5000
STEPS_PER_RUN, PIPELINE_STEPS = 4000, 600


def _choose_path_hops(index: AnswerIndex) -> int:
    """Return the maximum path length, from the median degree of an edge's target: hubs make paths unspecific.

    The mean degree misleads: a graph with many leaves around hubs looks sparse, yet most paths cross a hub.
    """
    degree = index.degree[index.answers].median()
    return 5 if degree < 8 else 4 if degree < 10 else 3


def _compute_evidence_defaults(graph: Graph, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of ``all_facts`` and of ``path_hops``, which depends on it."""
    all_facts = settings.get("all_facts", graph.automatic_split)
    return {
        "all_facts": all_facts,
        "path_hops": _choose_path_hops(graph.known if all_facts else graph.adjacency),
    }


def _compute_size_defaults(graph: Graph) -> dict[str, Any]:
    """Return defaults that give a small graph enough steps, and bound time and memory on a large one."""
    query_count = len(graph.adjacency.keys)
    batch_size = min(max(2 ** round(math.log2(query_count / 100)), 64), 1024)
    epochs = min(max(round(STEPS_PER_RUN * batch_size / query_count), 5 if query_count > 10**6 else 15), 60)
    dim = 256 if graph.num_entities <= 300_000 else 128
    return {"batch_size": batch_size, "epochs": epochs, "dim": dim}


def _compute_pipeline_defaults(graph: Graph) -> dict[str, Any]:
    """Return the default pipeline's schedule. It is short, since the reasoner compensates.

    On a sparse graph each entity gets few updates, so its learning rate is higher.
    """
    steps_per_epoch = len(graph.adjacency.keys) / _compute_size_defaults(graph)["batch_size"]
    min_epochs = 10 if graph.is_sparse and steps_per_epoch < 400 else 5
    epochs = min(max(round(PIPELINE_STEPS / steps_per_epoch), min_epochs), 20)
    return {"epochs": epochs, "entity_lr_scale": 15.0 if graph.is_sparse else 7.0}


def _is_guided(config: Config) -> bool:
    """Return whether ``config`` requests RMCNN's guide and is compatible with it."""
    shares_negatives = config.scoring != "1-1" and (config.scoring, config.loss) != ("auto", "softplus")
    return config.guided and config.memory and config.gates == "unit" and shares_negatives


def resolve_config(graph: Graph, settings: Mapping[str, Any], cls: type[Any] | None = None) -> Config:
    """Complete the user's ``settings`` with defaults. Without ``model``, use the default pipeline.

    A user's model class ``cls`` gets the presets of the nearest built-in model that it extends,
    except for the settings that its own constructor has defaults for.
    """
    if len(graph.train) == 0:
        raise PygkgeError("the graph has no training triples")
    if settings.get("model") == INSTANT:
        if not settings.get("paths", True):
            raise PygkgeError("instant ranks only with the reasoner; drop --no-paths")
        return Config.from_settings(
            {**_compute_evidence_defaults(graph, settings), **settings, "paths": True}
        )
    model_presets, dataset_presets = read_presets("models"), read_presets(graph.dataset)
    fits_conve = find_image_shape(settings.get("dim", Config.dim))
    if "model" not in settings and not fits_conve:
        settings = {"model": "complex", "paths": True, **settings}
    cls = cls or get_model_class(settings.get("model", Config.model))
    schema = get_config_class(cls)
    model = find_built_in_parent(cls)
    if model is None:
        presets = select_model_presets(model_presets, "custom")
    else:
        presets = select_model_presets(model_presets, model) | select_model_presets(dataset_presets, model)
    if "model" not in settings:  # The default pipeline ignores the papers' presets.
        presets = (
            select_model_presets(model_presets, Config.model)
            | _compute_pipeline_defaults(graph)
            | model_presets["default"]
        )
        presets |= dataset_presets.get("default", {})
        if not settings.get("path_one_hop", True):  # The model's scores would leak direct edges.
            presets["neighbor_links"] = False
    settings = {**get_own_defaults(cls), **settings}
    if model == "rmcnn" and not _is_guided(schema.from_settings({**presets, **settings})):
        if settings.get("guided"):
            raise PygkgeError("guided needs the memory, unit gates, and 1-n or sampled scoring")
        unguided = model_presets["rmcnn-unguided"] | dataset_presets.get("rmcnn-unguided", {})
        small_batch_presets = model_presets[model] | dataset_presets.get("all", {}) | unguided
        presets = presets | {"guided": False} if settings.get("hard_negatives") else small_batch_presets
    if model == "conve-fusion" and "hide" not in {**presets, **settings}:
        presets["hide"] = choose_edge_masking(graph)
    presets = _compute_size_defaults(graph) | _compute_evidence_defaults(graph, settings) | presets
    config = schema.from_settings({**presets, "paths": "model" not in settings, **settings})
    if config.scoring == "auto":
        shared_scoring = "1-n" if graph.num_entities <= MAX_ENTITIES_FOR_1N else "sampled"
        config = replace(config, scoring="1-1" if config.loss == "softplus" else shared_scoring)
    if config.hard_negatives and config.scoring == "1-1":
        raise PygkgeError("hard_negatives needs 1-n or sampled scoring, not 1-1")
    return config
