"""The scorer of a model or a scoring function that is not part of a run."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch_geometric.nn import KGEModel

from pygkge.data.graph import Graph
from pygkge.errors import PygkgeError
from pygkge.evaluation.function_scorer import FunctionScorer, find_module
from pygkge.evaluation.pyg_scorer import PygScorer
from pygkge.evaluation.scorers import ModelScorer, TripleScorer
from pygkge.models import Model


def check_model_sizes(model: KGEModel, graph: Graph) -> None:
    """Raise unless ``model`` has the graph's entities and relations. A pygkge model needs the inverses."""
    relation_counts = [
        graph.num_relations * factor for factor in ((2,) if isinstance(model, Model) else (1, 2))
    ]
    if model.num_nodes != graph.num_entities or model.num_relations not in relation_counts:
        raise PygkgeError(
            f"the model has {model.num_nodes} entities and {model.num_relations} relations, "
            f"but the graph needs {graph.num_entities} and {' or '.join(map(str, relation_counts))}"
        )


def create_model_scorer(model: KGEModel) -> ModelScorer:
    """Return the scorer of a pygkge model or of any other ``KGEModel``, which it puts in evaluation mode."""
    return ModelScorer(model) if isinstance(model, Model) else PygScorer(model)


def _accepts_arguments(function: Any, count: int) -> bool:
    try:
        inspect.signature(function.forward if isinstance(function, nn.Module) else function).bind(
            *range(count)
        )
    except TypeError:
        return False
    return True


@contextmanager
def open_scorer(model: Any, graph: Graph) -> Iterator[TripleScorer]:
    """Yield a scorer of a ``KGEModel`` or a scoring function, then restore the modules' training modes."""
    module = find_module(model)
    modes = {} if module is None else {submodule: submodule.training for submodule in module.modules()}
    try:
        if isinstance(model, KGEModel) and _accepts_arguments(model, 3):
            check_model_sizes(model, graph)
            yield create_model_scorer(model)
        elif _accepts_arguments(model, 2) and not isinstance(model, type):
            if module is not None:
                module.eval()
            yield FunctionScorer(model, graph.num_entities)
        else:
            raise PygkgeError(
                "expected a run, its directory, a KGEModel or a function of (entity, relation), "
                f"not a {type(model).__name__}"
            )
    finally:
        for submodule, is_training in modes.items():
            submodule.training = is_training
