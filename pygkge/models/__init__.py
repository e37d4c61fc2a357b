"""The model registry, and the construction of a model from settings."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import KGEModel, kge

from pygkge.config.preset_files import read_presets, select_model_presets
from pygkge.config.schema import Config, ConfigSource, merge_user_settings
from pygkge.data.graph import Graph
from pygkge.data.index import AnswerIndex
from pygkge.errors import PygkgeError
from pygkge.models.analogy import Analogy
from pygkge.models.arguments import get_argument_names, get_config_class, get_own_defaults
from pygkge.models.base import Model
from pygkge.models.batch import Batch
from pygkge.models.complex import ComplEx
from pygkge.models.conve import ConvE
from pygkge.models.conve_fusion import FusionConvE
from pygkge.models.conve_neighbor import NeighborConvE
from pygkge.models.distmult import DistMult
from pygkge.models.encoder import EncodedEmbedding
from pygkge.models.rgcn import RGCN
from pygkge.models.rmcnn import RMCNN
from pygkge.models.transe import TransE
lazy from pygkge.data.load import load_graph

__all__ = [
    "MODELS",
    "RMCNN",
    "Batch",
    "ConvE",
    "Model",
    "NeighborConvE",
    "build_model",
    "get_argument_names",
    "get_config_class",
    "get_model_class",
    "get_model_name",
    "resolve_saved_class",
]

MODELS: dict[str, type[Model]] = {
    "conve": ConvE,
    "conve-neighbor": NeighborConvE,
    "conve-fusion": FusionConvE,
    "rmcnn": RMCNN,
    "transe": TransE,
    "distmult": DistMult,
    "complex": ComplEx,
    "analogy": Analogy,
    "rgcn": RGCN,
}
PYG_MODELS: dict[str, type[Any]] = {
    f"pyg.{cls.__name__}": cls for cls in (kge.ComplEx, kge.DistMult, kge.RotatE, kge.TransE)
}
"""PyG's models, by the name that a saved run records."""
INSTANCE_SUFFIX = " (instance)"
"""Suffix of a run's model name if the model cannot be constructed from the run's settings."""


def get_model_class(name: str) -> type[Model]:
    """Return the built-in model class called ``name``."""
    if name not in MODELS:
        raise PygkgeError(
            f"unknown model {name!r}; choose from {', '.join(MODELS)}, "
            "or pass your own class as model= in Python"
        )
    return MODELS[name]


def get_model_name(cls: type[KGEModel]) -> str:
    """Return the name that a run records: the registry's for a known class, or else the class name."""
    return next(
        (name for name, registered in (MODELS | PYG_MODELS).items() if registered is cls), cls.__name__
    )


def parse_model_settings(
    model: object, config: ConfigSource, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], type[Model] | None]:
    """Return the validated settings of a call with ``model=``, and ``model`` if it is a class."""
    cls = model if isinstance(model, type) and issubclass(model, Model) else None
    if not (cls or isinstance(model, str | None)):
        raise PygkgeError(f"model must be a name or a subclass of pygkge.Model, not {type(model).__name__}")
    overrides = {**settings, "model": get_model_name(cls) if cls else model}
    return merge_user_settings(config, overrides, get_config_class(cls) if cls else Config), cls


def find_built_in_parent(cls: type[KGEModel]) -> str | None:
    """Return the name of the nearest built-in model that ``cls`` is or extends."""
    return next((name for parent in cls.__mro__ for name in MODELS if MODELS[name] is parent), None)


def resolve_saved_class(name: str, provided: type[KGEModel] | KGEModel | None) -> type[Any]:
    """Return the class of the saved model ``name``.

    For a user-defined model, ``provided`` must be that class or an instance of it.
    """
    class_name, registered = name.removesuffix(INSTANCE_SUFFIX), (MODELS | PYG_MODELS).get(name)
    cls = provided if provided is None or isinstance(provided, type) else type(provided)
    if cls is not None and cls.__name__ != class_name and cls is not registered:
        raise PygkgeError(f"this run's model is {class_name}, not {cls.__name__}")
    if class_name != name and not isinstance(provided, KGEModel):
        raise PygkgeError(
            f"this run's {class_name} cannot be built from its settings: in Python, construct one with the "
            "original arguments, and pass that instance to load as model="
        )
    if (resolved := cls or registered) is None:
        raise PygkgeError(f"this run's model is a class of your own: in Python, pass model={name}")
    return resolved


def _get_constructor_arguments(
    cls: type[KGEModel], config: Config, graph: Graph, neighbor_edges: Tensor | None
) -> dict[str, Any]:
    """Return the settings and graph tensors that the constructor of ``cls`` names."""
    names = get_argument_names(cls)
    available: dict[str, Any] = asdict(config)
    available |= {
        name: getattr(graph, name) for name in names & {"adjacency", "relation_family", "weight_percentiles"}
    }
    if names & {"edge_index", "edge_type"}:
        available["edge_index"], available["edge_type"] = graph.adjacency.to_edges()
    if neighbor_edges is not None:
        if "neighbor_graph" not in names:
            raise PygkgeError(f"{config.model} takes no neighbour graph; conve-neighbor and conve-fusion do")
        available["neighbor_graph"] = AnswerIndex.build(
            neighbor_edges, graph.num_entities, graph.num_relations
        )
    return {name: value for name, value in available.items() if name in names}


def build_model(
    cls: type[Model],
    config: Config,
    graph: Graph,
    neighbor_edges: Tensor | None = None,
    encoder: nn.Module | None = None,
) -> Model:
    """Return a new ``cls`` model for ``graph``, with inverse relations.

    Args:
        neighbor_edges: The triples ``[edges, 3]`` of a separate neighbour graph.
        encoder: A module whose output replaces the entity embeddings.
    """
    if cls.query is Model.query:
        raise PygkgeError(f"{cls.__name__} must define query(head, relation)")
    if torch.get_default_dtype() != torch.float32:
        raise PygkgeError("pygkge's models need float32; call torch.set_default_dtype(torch.float32) first")
    arguments = _get_constructor_arguments(cls, config, graph, neighbor_edges)
    model = cls(graph.num_entities, 2 * graph.num_relations, config.dim, **arguments)
    if encoder is not None:
        model.add_module("node_emb", EncodedEmbedding(encoder, model.node_emb, graph))
    return model


def build_model_from_data(cls: type[Model], data: Any, settings: Mapping[str, Any]) -> Model:
    """Build ``cls`` with its model presets on the training edges of ``data``; see :meth:`Model.from_data`."""
    presets = select_model_presets(read_presets("models"), find_built_in_parent(cls) or "custom")
    config = get_config_class(cls).from_settings({**presets, **get_own_defaults(cls), **settings})
    return build_model(cls, config, load_graph(data, split=(0, 0), features=[]))


def restore_model(
    source: type[KGEModel] | KGEModel,
    config: Config,
    graph: Graph,
    neighbor_edges: Tensor | None,
    weights: dict[str, Tensor],
) -> Any:
    """Return a new model of a class, or a copy of an instance, with ``weights`` and in evaluation mode."""
    model: KGEModel
    if not isinstance(source, type):
        model = copy.deepcopy(source).cpu()
    elif issubclass(source, Model):
        model = build_model(source, config, graph, neighbor_edges)
    else:  # A PyG model may have inverse relations or not.
        arguments = _get_constructor_arguments(source, config, graph, neighbor_edges)
        cls: type[Any] = source
        model = cls(graph.num_entities, len(weights["rel_emb.weight"]), config.dim, **arguments)
    model.load_state_dict(weights, assign=True)
    return model.eval()
