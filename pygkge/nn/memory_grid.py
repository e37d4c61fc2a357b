"""RMCNN's last memory step for every pair of a memory and an input, on a CPU and without gradients."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from pygkge.nn.conv_decoder import ConvDecoder
from pygkge.nn.memory import RelationalMemory
lazy from pygkge.ops.cpu.fused_conv_relu import add_conv_relu_sum
lazy from pygkge.ops.cpu.memory_step import apply_attention, apply_gates

TILE_ROW_COUNT, TILE_INPUT_COUNT = 8, 256
"""A tile fits in the cache, and is wide enough to vectorise the kernels' inner loops."""
MIN_ROW_COUNT = 3
"""With fewer memories, the per-input precomputation costs more than it saves."""
MAX_MEMORY_GATE_LOGIT, MAX_INPUT_GATE_LOGIT = 60, 80
"""Within these bounds ``exp(-logit)`` fits in float32. A larger input logit saturates the gate anyway."""


class MemoryGrid:
    """Computes ``core.step(memory, projected)`` for all pairs, with half of the matrix products.

    It needs one slot and unit gates. Two terms are precomputed for each memory and for each input:

    - The MLP's first layer. Attention interpolates, per head, between the memory's value and the input's.
      The layer is linear, so it can be applied to both values before the interpolation.
    - The gates' exponentials, as ``sigmoid(a + b) = 1 / (1 + exp(-a) exp(-b))``.

    Args:
        core: The memory layer.
        memory: ``[rows, 1, N]``.
    """

    @staticmethod
    def is_supported(core: RelationalMemory, memory: Tensor) -> bool:
        """Return whether this fast path applies to ``core`` and ``memory``."""
        is_supported_layer = core.slots == 1 and core.gate_size == core.size and len(core.mlp) > 1
        is_cpu_float32 = memory.is_cpu and memory.dtype == torch.float32
        if not (is_supported_layer and is_cpu_float32 and len(memory) >= MIN_ROW_COUNT):
            return False
        return bool(torch.cat(core.compute_memory_gates(memory)).abs().max() <= MAX_MEMORY_GATE_LOGIT)

    @torch.no_grad()
    def __init__(self, core: RelationalMemory, memory: Tensor) -> None:
        self.core, first_norm, last_norm = core, core.attention_norm, core.mlp_norm
        first, *self.middle_layers, self.last = cast(list[nn.Linear], list(core.mlp)[::2])
        first_weight = first.weight * first_norm.weight
        first_weight = first_weight - first_weight.mean(
            1, keepdim=True
        )  # Folds in LayerNorm's mean subtraction.
        self.layer = first_weight.unflatten(1, (core.heads, -1)).transpose(0, 1).contiguous()
        self.query, value, self.slot_logsumexp = (x[:, 0] for x in core.attend_slots(memory))
        residual = memory[:, 0] + value.flatten(1)
        odds = [gate[:, 0].neg().exp() for gate in core.compute_memory_gates(memory)]
        self.memory_terms = torch.stack(
            [residual, value.flatten(1), residual @ first_weight.T, memory[:, 0], *odds], 1
        ).numpy()
        self.memory_by_head = torch.einsum("hnd,rhd->rnh", self.layer, value).contiguous().numpy()
        biases = first_norm.bias + self.last.bias, first(first_norm.bias)
        self.weights = torch.stack([first_norm.weight, *biases, last_norm.weight, last_norm.bias]).numpy()

    @torch.no_grad()
    def iterate_tiles(self, projected: Tensor) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each tile's row slice and next memories ``[rows, N, inputs]``, in a reused buffer."""
        core, heads = self.core, (0,) * self.core.heads
        key, value, *gates = projected.T.contiguous().unflatten(0, (4, core.heads, -1))
        logits = (self.query.transpose(0, 1) @ key).transpose(0, 1) - self.slot_logsumexp[:, :, None]
        input_weight = logits.sigmoid().contiguous().numpy()
        input_by_head = (self.layer @ value).transpose(0, 1).contiguous().numpy()
        odds = (
            torch.stack(gates)
            .flatten(1, 2)
            .clamp_(-MAX_INPUT_GATE_LOGIT, MAX_INPUT_GATE_LOGIT)
            .neg_()
            .exp_()
            .numpy()
        )
        values = value.flatten(0, 1).numpy()
        buffers = value.new_empty(2, min(TILE_ROW_COUNT, len(input_weight)), core.size, len(projected))
        first_epsilon, last_epsilon = np.float32(core.attention_norm.eps), np.float32(core.mlp_norm.eps)
        state, hidden = buffers
        last, arrays = self.last.weight.expand(len(state), -1, -1), buffers.numpy()
        for offset in range(0, len(input_weight), len(state)):
            start = min(offset, len(input_weight) - len(state))  # The last tile may overlap the one before.
            rows = slice(start, start + len(state))
            memory_terms, x = self.memory_terms[rows], hidden
            inputs = (
                input_weight[rows],
                memory_terms,
                self.memory_by_head[rows],
                values,
                input_by_head,
                self.weights,
            )
            apply_attention(*inputs, first_epsilon, heads, arrays[0], arrays[1])
            for layer in self.middle_layers:
                x = (layer.weight @ x).add_(layer.bias[:, None]).relu_()
            state.baddbmm_(last, x)
            apply_gates(memory_terms, odds, self.weights, last_epsilon, arrays[0])
            yield rows, arrays[0]


@torch.no_grad()
def score_grid(
    grid: MemoryGrid, decoder: ConvDecoder, first: Tensor, second: Tensor, table: Tensor
) -> Tensor:
    """Return the scores ``[rows, inputs]`` of ``decoder``, whose third input is the step on ``table``."""
    filters, weights = (x.contiguous().numpy() for x in decoder.compute_window_weights(first, second))
    bias = float(decoder.output.bias)

    def score_tile(projected: Tensor) -> Tensor:
        scores = np.empty((len(first), len(projected)))
        for rows, third in grid.iterate_tiles(projected):
            scores[rows] = bias
            add_conv_relu_sum(weights, filters[rows], third, scores[rows])
        return torch.from_numpy(scores).float()

    return torch.cat([score_tile(projected) for projected in table.split(TILE_INPUT_COUNT)], 1)
