"""RMCNN: a relational memory encoder with a convolutional decoder."""

from collections.abc import Callable
from functools import cache
from typing import cast

import torch
from torch import Tensor, nn

from pygkge.config.preset_files import read_presets
from pygkge.config.schema import Config
from pygkge.data.vocabulary import Ids
from pygkge.errors import PygkgeError
from pygkge.models.base import Model, gather_rows
from pygkge.models.rmcnn_guide import GUIDE_SCALE, initialize_as_product, initialize_as_sum
from pygkge.nn.conv_decoder import ConvDecoder
from pygkge.nn.memory import RelationalMemory
from pygkge.nn.memory_grid import MemoryGrid, score_grid
from pygkge.ops.cuda.triton_support import should_use_triton
from pygkge.ops.dropout import dropout

PRESETS = read_presets("models")["rmcnn"]
HEAD, RELATION, TAIL = range(3)


def _step_on_candidates(
    layer: RelationalMemory, memory: Tensor, candidates: Tensor, index: Tensor | None
) -> Tensor:
    """Return the last memory ``[rows, n, slots * N]``, from ``memory`` ``[rows, slots, N]``.

    ``candidates`` are those of :meth:`Model.match`, or with ``index`` those of :meth:`Model.match_indexed`.
    """
    return layer.step(
        memory[:, None], candidates if index is None else gather_rows(candidates, index)
    ).flatten(2)


@cache
def _compile_candidate_step() -> Callable[..., Tensor]:
    return torch.compile(_step_on_candidates)


class RMCNN(Model):
    r"""RMCNN, from "Convolutional Neural Network Knowledge Graph Link Prediction Model Based on Relational
    Memory" (Shi, Zhao and Wu 2023, doi:10.1155/2023/3909697).

    .. math:: x_i = W (v_i + p_i) + b, \quad y_i = \mathrm{memory}(y_{i-1}, x_i), \quad
        s(h, r, t) = \mathrm{decoder}(y_1, y_2, y_3)

    :math:`v` is the sequence :math:`(h, r, t)` and :math:`p` a position embedding. The layers are
    :class:`~pygkge.nn.RelationalMemory`, of size ``N = heads * head_size``, and
    :class:`~pygkge.nn.ConvDecoder`. The first four arguments are those of :class:`Model`.

    Args:
        memory: Whether to use the memory; otherwise :math:`y = x`.
        dimension_conversion: Whether the decoder reshapes its ``N x 3`` input.
        memory_slots: Number of memory slots.
        heads: Number of attention heads.
        head_size: Size of each head.
        mlp_layers: Depth of the memory's MLP.
        gates: ``"unit"``, ``"slot"`` or ``"none"``.
        filters: Number of 3x3 filters.
        input_dropout: Dropout on the embeddings.
        feature_dropout: Dropout on the feature maps.
        hidden_dropout: Dropout on the decoder's inputs ``y1`` and ``y2``.
        guided: Whether to use :meth:`guide`, which changes the initial weights and training, not the score.
    """

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        init_scale: float = PRESETS["init_scale"],
        memory: bool = Config.memory,
        dimension_conversion: bool = Config.dimension_conversion,
        memory_slots: int = Config.memory_slots,
        heads: int = Config.heads,
        head_size: int = Config.head_size,
        mlp_layers: int = Config.mlp_layers,
        gates: str = Config.gates,
        filters: int = Config.filters,
        input_dropout: float = PRESETS["input_dropout"],
        feature_dropout: float = PRESETS["feature_dropout"],
        hidden_dropout: float = PRESETS["hidden_dropout"],
        guided: bool = Config.guided,
    ):
        super().__init__(num_nodes, num_relations, hidden_channels, init_scale)
        size = heads * head_size
        if size < 3:
            raise PygkgeError("heads * head_size must be at least 3, the height of a filter")
        self.input_dropout, self.hidden_dropout, self.guided = input_dropout, hidden_dropout, guided
        self.position = nn.Embedding(3, hidden_channels)
        self.input = nn.Linear(hidden_channels, size)
        self.memory = RelationalMemory(heads, head_size, memory_slots, mlp_layers, gates) if memory else None
        state_size = size * (memory_slots if memory else 1)
        self.decoder = ConvDecoder(state_size, filters, dimension_conversion, feature_dropout)
        self.scale_initial_weights()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.scale_initial_weights()

    @torch.no_grad()
    def scale_initial_weights(self) -> None:
        """Rescale torch's initial weights, with which the score is nearly additive and stays at chance."""
        if self.guided:
            return self._initialize_as_guide()
        self.position.weight.mul_(0.1)
        self.input.weight.mul_(2)
        self.decoder.conv.weight.mul_(2)
        nn.init.zeros_(cast(Tensor, self.decoder.conv.bias))
        if self.memory is not None and self.memory.gate_size:
            self.memory.memory_gates.weight.mul_(4)

    def _initialize_as_guide(self) -> None:
        """Heads and tails start in the same basis, so symmetry is easy to learn."""
        if self.memory is None or self.memory.gate_size != self.memory.size:
            raise PygkgeError("guided needs the memory, with unit gates")
        nn.init.zeros_(self.position.weight)
        nn.init.orthogonal_(self.input.weight)
        nn.init.zeros_(self.input.bias)
        initialize_as_product(self.memory)
        # The tail's position embedding closes the input gate, through the first unit.
        first = self.input.weight[0]
        self.position.weight[TAIL] = 6 * first / (first @ first)
        self.memory.input_gates.weight[: self.memory.size, 0] = -1
        initialize_as_sum(self.decoder)

    def guide(self, query: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return factors ``[rows, k]`` and ``[tails, k]`` whose product approximates :meth:`match`.

        The product is the sum of ``sigmoid(forget gate) * y2``, which the last memory step retains.
        """
        if self.memory is None or not self.guided:
            return None
        second = dropout(query[:, RELATION].sum(1), self.hidden_dropout, self.training)
        forget_gate = (candidates[..., -self.memory.gate_size :] + 1).sigmoid()
        return GUIDE_SCALE * second, forget_gate - 0.5

    def _project_input(self, embedding: Tensor, step: int) -> Tensor:
        return self.input(dropout(embedding, self.input_dropout, self.training) + self.position.weight[step])

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        """Return ``y1`` and ``y2``: ``[rows, 2, slots, N]``, or ``[rows, 2, N]`` without the memory."""
        x = torch.stack(
            [
                self._project_input(self.node_emb(head), HEAD),
                self._project_input(self.rel_emb(relation), RELATION),
            ],
            1,
        )
        return x if self.memory is None else self.memory(x)

    def candidates(self, index: Tensor | None = None) -> Tensor:
        """Return each tail's input to the last memory step, the only step that depends on the tail."""
        x = self._project_input(super().candidates(index), TAIL)
        return x if self.memory is None else self.memory.project(x)

    @property
    def allows_padding(self) -> bool:
        return True

    def match(self, query: Tensor, candidates: Tensor) -> Tensor:
        return self._decode(query, candidates, None)

    def match_indexed(self, query: Tensor, candidates: Tensor, index: Tensor) -> Tensor:
        if type(self).match is not RMCNN.match:
            return super().match_indexed(query, candidates, index)
        return self._decode(query, candidates, index)

    def _decode(self, query: Tensor, candidates: Tensor, index: Tensor | None) -> Tensor:
        if self.memory is None:
            third = candidates if index is None else gather_rows(candidates, index)
        elif should_use_triton(query, len(query) * (candidates if index is None else index).size(1)):
            # The step is memory-bound, so kernel fusion speeds it up. Only these dimensions are dynamic.
            memory = query[:, RELATION].clone()
            candidates = candidates.clone() if index is None else candidates
            dynamic_dimensions = (
                [(memory, 0), (candidates, 1)] if index is None else [(memory, 0), (index, 0)]
            )
            for tensor, dimension in (*dynamic_dimensions, (candidates, 0)):
                torch._dynamo.maybe_mark_dynamic(tensor, dimension)
            third = _compile_candidate_step()(self.memory, memory, candidates, index)
        else:
            third = _step_on_candidates(self.memory, query[:, RELATION], candidates, index)
        return self.decoder(*dropout(query.flatten(2), self.hidden_dropout, self.training).unbind(1), third)

    @torch.no_grad()
    def score_all(self, head: Tensor, relation: Tensor, table: Tensor) -> Tensor:
        if self.memory is not None and not self.training and type(self).match is RMCNN.match:
            query = self.query(head, relation)
            if MemoryGrid.is_supported(self.memory, query[:, RELATION]):
                grid = MemoryGrid(self.memory, query[:, RELATION])
                first, second = query.flatten(2).unbind(1)
                return score_grid(grid, self.decoder, first, second, table)
        return super().score_all(head, relation, table)

    def loss(self, head_index: Ids, rel_type: Ids, tail_index: Ids, negatives: int = 16) -> Tensor:
        """Return the mean softmax cross-entropy of tail and head prediction for the triples.

        Scoring is expensive, so each row has only ``negatives`` random negatives, sampled separately.
        """
        batch = self.create_bidirectional_batch(head_index, rel_type, tail_index)
        sampled = torch.randint(self.num_nodes, (len(batch.tail), negatives), device=batch.tail.device)
        scores = self.score_tails(batch, torch.cat([batch.tail[:, None], sampled], 1))
        return -scores.log_softmax(1)[:, 0].mean()
