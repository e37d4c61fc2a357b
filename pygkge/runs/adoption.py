"""Conversion to a run of a model that was constructed and trained outside pygkge."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import KGEModel

from pygkge.config.resolve import resolve_config
from pygkge.config.schema import Config, merge_user_settings
from pygkge.data.graph import Graph
from pygkge.evaluation.bare_models import check_model_sizes
from pygkge.models import INSTANCE_SUFFIX, Model, get_model_name, restore_model
from pygkge.models.arguments import get_constructor_settings

PROBE_TRIPLE_COUNT = 64


def adopt_model(model: KGEModel, graph: Graph, settings: Mapping[str, Any]) -> tuple[Config, Any]:
    """Return the settings of a run of ``model``, and a copy of it on the CPU in evaluation mode.

    If the class, built from those settings, does not reproduce the model's scores, the model's name gets
    ``INSTANCE_SUFFIX``, so that ``load`` asks for an instance and cannot build a different model.
    """
    check_model_sizes(model, graph)
    cls, copied = type(model), _copy_model(model).cpu().eval()
    copied.zero_grad()
    user_settings = merge_user_settings(
        None, {**settings, "model": get_model_name(cls), "dim": model.hidden_channels}
    )
    triples = graph.train[:: 1 + len(graph.train) // PROBE_TRIPLE_COUNT].T
    with torch.no_grad():
        expected = copied(*triples)
    try:
        config = resolve_config(graph, get_constructor_settings(model) | user_settings, cls)
        rebuilt = restore_model(cls, config, graph, None, copy.deepcopy(copied.state_dict()))
        with torch.no_grad():
            torch.testing.assert_close(rebuilt(*triples), expected)
    except Exception:  # A user's constructor may fail in any way on arguments that it does not expect.
        config = resolve_config(graph, user_settings | {"model": cls.__name__ + INSTANCE_SUFFIX}, Model)
    return config, copied


def _copy_model(model: KGEModel) -> KGEModel:
    """Deep-copy ``model``, detaching the activations that it caches, which torch cannot copy."""
    values = (value for module in model.modules() for value in vars(module).values())
    activations = {
        id(value): value.detach() for value in values if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, activations)
