"""An adapter that uses a PyG encoder's output as a model's entity embeddings."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from pygkge.data.graph import Graph
from pygkge.errors import PygkgeError
from pygkge.models.batch import Batch

NON_TYPE_ARGUMENTS = ("edge_weight", "edge_attr", "size", "batch", "lambda_max")
"""Optional third arguments of PyG's non-relational modules, which must not receive ``edge_type``."""


def get_node_features(graph: Graph) -> Tensor | None:
    """Return ``graph.to_data().x`` as a dense CPU tensor without NaN, or ``None`` without features."""
    x = graph.to_data().x if graph.attributes or graph.text else None
    if x is None:
        return None
    x = (x.to_dense() if hasattr(x, "to_dense") else torch.as_tensor(x)).detach().cpu()
    return x.float().nan_to_num() if x.is_floating_point() else x


def _find_edge_type_argument(encoder: nn.Module) -> str | None:
    """Return "keyword" or "positional" for how ``encoder`` takes ``edge_type``, or else ``None``."""
    parameters = inspect.signature(encoder.forward).parameters
    if "edge_type" in parameters:
        return "keyword"
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
        return "positional"
    third_parameter = next(iter(list(parameters.values())[2:]), None)
    if (
        third_parameter is None
        or third_parameter.kind in (third_parameter.KEYWORD_ONLY, third_parameter.VAR_KEYWORD)
        or third_parameter.name in NON_TYPE_ARGUMENTS
    ):
        return None
    return "positional"


class EncodedEmbedding(nn.Module):
    """Replaces a model's ``node_emb`` by the output of ``encoder(x, edge_index, edge_type)``.

    Like ``nn.Embedding``, it maps ids to rows of ``weight``. The encoder runs on the whole training graph:
    once within :meth:`encode_batch`, and once for all lookups in evaluation mode without gradients.

    Args:
        encoder: A module that returns ``[num_nodes, dim]``. It is used in place, not copied.
        embedding: The model's entity embeddings, which are ``x`` if the graph has no features.
        graph: The graph whose training edges and features the encoder reads.
    """

    x: Tensor | None
    edge_index: Tensor
    edge_type: Tensor

    def __init__(self, encoder: nn.Module, embedding: nn.Embedding, graph: Graph) -> None:
        super().__init__()
        if not isinstance(encoder, nn.Module):
            raise PygkgeError(f"encoder must be a torch.nn.Module instance, not {encoder!r:.60}")
        self.num_embeddings, self.embedding_dim = embedding.weight.shape
        self.num_relations, self.edge_type_argument = graph.num_relations, _find_edge_type_argument(encoder)
        self.undirected_relations = graph.undirected_relations
        edge_index, edge_type = graph.adjacency.to_edges()
        self.register_buffer("x", get_node_features(graph), persistent=False)
        self.register_buffer("edge_index", edge_index, persistent=False)
        self.register_buffer("edge_type", edge_type, persistent=False)
        self.embedding = embedding if self.x is None else None
        self.encoder = encoder.cpu()
        self._batch_output: Tensor | None = None
        self._cache: tuple[list[tuple[int, int]], Tensor] | None = None
        self._validate_encoder()

    @torch.no_grad()
    def _validate_encoder(self) -> None:
        """Run the encoder once, which also initialises its lazy parameters."""
        dim = self.embedding_dim
        x = f"the entity embeddings, of dim={dim}" if self.x is None else f"the features {list(self.x.shape)}"
        try:
            output = self.eval()._encode(self.edge_index, self.edge_type)
        except (RuntimeError, IndexError, TypeError, ValueError, AssertionError) as error:
            raise PygkgeError(
                f"encoder(x, edge_index, edge_type) failed, where x is {x} and there are "
                f"{2 * self.num_relations} edge types, inverses included: {' '.join(str(error).split())}"
            ) from error
        finally:
            self.train()
        if not isinstance(output, Tensor) or output.shape != (self.num_embeddings, dim):
            actual = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise PygkgeError(
                f"encoder must return [num_nodes, dim] = [{self.num_embeddings}, {dim}], not {actual}; "
                "set dim to its output size"
            )

    def _encode(self, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        x = self.x
        if self.embedding is not None:  # A lookup, because the trainer collects gradients from lookups.
            x = self.embedding(torch.arange(self.num_embeddings, device=edge_index.device))
        with torch.autocast(edge_index.device.type, enabled=False):
            if self.edge_type_argument == "keyword":
                return self.encoder(x, edge_index, edge_type=edge_type)
            return self.encoder(x, edge_index, *([edge_type] if self.edge_type_argument else []))

    @property
    def weight(self) -> Tensor:
        """The encoder's output, ``[num_nodes, dim]``."""
        if self._batch_output is not None:
            return self._batch_output
        if self.training or torch.is_grad_enabled():
            self._cache = None
            return self._encode(self.edge_index, self.edge_type)
        versions = [(tensor.data_ptr(), tensor._version) for tensor in (*self.parameters(), *self.buffers())]
        if self._cache is None or self._cache[0] != versions:
            self._cache = versions, self._encode(self.edge_index, self.edge_type)
        return self._cache[1]

    def forward(self, index: Tensor) -> Tensor:
        """Return the rows ``index`` of :attr:`weight`, ``[*index.shape, dim]``."""
        return nn.functional.embedding(index, self.weight)

    @contextmanager
    def encode_batch(self, batch: Batch) -> Iterator[None]:
        """Serve all lookups from one encoder pass, in training mode without the target edges of ``batch``.

        A nested call reuses the pass of the outer one.
        """
        if self._batch_output is not None:
            yield
            return
        if self.training:
            edges = batch.remove_target_edges(
                self.edge_index, self.edge_type, self.num_relations, self.undirected_relations
            )
            self._batch_output = self._encode(*edges)
        else:
            self._batch_output = self.weight
        try:
            yield
        finally:
            self._batch_output = None

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, and clear the cached output."""
        self._cache = None
        return super().train(mode)

    def reset_parameters(self) -> None:
        """Reinitialise the encoder and its input embedding."""
        for child in self.children():
            reset(child)

    @torch.no_grad()
    def to_embedding(self) -> nn.Embedding:
        """Return a plain embedding that holds a copy of the encoder's output in evaluation mode."""
        was_training = self.training
        table = self.eval().weight.detach().float().clone(memory_format=torch.contiguous_format)
        self.train(was_training)
        return nn.Embedding.from_pretrained(table, freeze=False)
