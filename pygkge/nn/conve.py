"""The ConvE decoder."""

import copy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pygkge.errors import PygkgeError
from pygkge.nn.checks import check_shape, validate_index
from pygkge.ops.dropout import dropout
from pygkge.ops.shapes import get_image_shape

# Feature maps are about 50 times larger than embeddings. Above this many elements, the backward pass
# recomputes them (gradient checkpointing), which costs little compared with the projection.
MAX_SAVED_ELEMENTS = 2**25
# Feature map elements per chunk on a CPU, chosen to fit in its cache.
CPU_CHUNK_ELEMENTS = 2**21


class _Block(NamedTuple):
    """A horizontal strip of the stacked image, for each unique input."""

    pixels: Tensor  # [n, pixel_count + 1]; the last column is 1, which multiplies the filters' bias
    windows: Tensor  # [10, positions]: the pixel index for each of the 9 filter taps, and for the bias
    pair_rows: Tensor | None  # [pairs]: each pair's row of pixels


def _select_rows(x: Tensor, index: Tensor | None) -> Tensor:
    return x if index is None else x.index_select(0, index)


def _create_block(strips: list[Tensor], width: int, index: Tensor | None) -> _Block:
    pixels = torch.cat([*strips, strips[0].new_ones(strips[0].size(0), 1)], 1)
    pixel_count = pixels.size(1) - 1
    grid = torch.arange(pixel_count, device=pixels.device).view(-1, width)
    taps = grid.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, 9).T
    return _Block(pixels, nn.functional.pad(taps, (0, 0, 0, 1), value=pixel_count), index)


def _compute_moments(block: _Block, dtype: torch.dtype) -> Tensor:
    """Return the sum of ``window * window^T`` over every window of every pair, ``[10, 10]``."""
    pixels = weighted = block.pixels.to(dtype)
    if block.pair_rows is not None:
        ones = torch.ones_like(block.pair_rows, dtype=dtype)
        weighted = pixels * ones.new_zeros(pixels.size(0)).index_add(0, block.pair_rows, ones)[:, None]
    # On a GPU, the backward pass of plain indexing would sort these indices.
    flat_index = torch.add(block.windows, block.windows[:, None], alpha=pixels.size(1))
    return (weighted.T @ pixels).flatten().index_select(0, flat_index.flatten()).view(flat_index.shape).sum(2)


def _convolve_and_project(
    pixels: Tensor, dropout_mask: Tensor, windows: Tensor, filters: Tensor, weight: Tensor
) -> Tensor:
    patches = pixels.index_select(1, windows.flatten()).unflatten(1, windows.shape)
    return nn.functional.linear(torch.bmm(filters * dropout_mask, patches).relu_().flatten(1), weight)


def _get_running_statistics(
    norm: nn.BatchNorm1d | nn.BatchNorm2d, update: bool
) -> tuple[Tensor, Tensor, float]:
    """Return the running mean and variance of ``norm``, and the momentum with which to update them."""
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None and variance is not None and norm.num_batches_tracked is not None
    if not update:  # copies, because a later call may change them before the backward pass
        return mean.clone(), variance.clone(), 0.0
    norm.num_batches_tracked.add_(1)
    return mean, variance, 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum


class ConvEDecoder(nn.Module):
    r"""The decoder of "Convolutional 2D Knowledge Graph Embeddings" (Dettmers et al. 2018), which maps an
    entity vector and a relation vector to a query vector.

    .. math:: q(e, r) = f(\mathrm{vec}(f([\bar e; \bar r] * \omega)) W)

    :math:`\bar e` and :math:`\bar r` are the inputs reshaped to images, and :math:`f` is batch norm and ReLU.
    A candidate's score is its dot product with :math:`q`. Only the two output rows at the boundary of the
    images depend on both inputs, so the others are computed once for each unique entity and relation.
    Feature dropout is therefore sampled separately for the entity's, the boundary and the relation's rows.

    Args:
        in_channels: Size of the inputs and of the query. It must reshape to an image of at least 3x3.
        filters: Number of 3x3 filters :math:`\omega`.
        input_dropout: Dropout on the inputs.
        feature_dropout: Dropout on whole feature maps.
        hidden_dropout: Dropout after the projection.
    """

    def __init__(
        self,
        in_channels: int,
        filters: int = 32,
        input_dropout: float = 0.2,
        feature_dropout: float = 0.2,
        hidden_dropout: float = 0.3,
    ) -> None:
        super().__init__()
        if not all(0 <= p <= 1 for p in (input_dropout, feature_dropout, hidden_dropout)):
            raise PygkgeError("'input_dropout', 'feature_dropout' and 'hidden_dropout' must lie in [0, 1]")
        self.in_channels = in_channels
        self.height, self.width = get_image_shape(in_channels)
        self.input_dropout = input_dropout
        self.feature_dropout = feature_dropout
        self.hidden_dropout = hidden_dropout
        # Each is followed by a batch norm, which would cancel a bias.
        self.conv = nn.Conv2d(1, filters, 3, bias=False)
        self.projections = nn.ModuleList(
            nn.Linear(filters * rows * (self.width - 2), in_channels, bias=False)
            for rows in (self.height - 2, 2, self.height - 2)
        )
        self.feature_norm = nn.BatchNorm2d(filters)
        self.hidden_norm = nn.BatchNorm1d(in_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reinitialise all learnable parameters and running statistics."""
        for module in (self.conv, self.feature_norm, self.hidden_norm):
            module.reset_parameters()
        weights = list(self.projections.parameters())
        bound = sum(weight.size(1) for weight in weights) ** -0.5
        for weight in weights:
            nn.init.uniform_(weight, -bound, bound)

    def create_tied_copy(self) -> ConvEDecoder:
        """Return a decoder that shares these filters and projections, and has its own batch norms."""
        return copy.deepcopy(self, {id(module): module for module in (self.conv, self.projections)})

    def forward(
        self,
        entity: Tensor,
        relation: Tensor,
        entity_index: Tensor | None = None,
        relation_index: Tensor | None = None,
    ) -> Tensor:
        """Return ``q(entity[entity_index], relation[relation_index])``, ``[pairs, in_channels]``.

        Pairs that index the same row share its computation, and in training its dropout mask. A batch of one
        pair is normalised with the running statistics.

        Args:
            entity: ``[entities, in_channels]``, or ``[pairs, in_channels]`` without ``entity_index``.
            relation: ``[relations, in_channels]``, or ``[pairs, in_channels]`` without ``relation_index``.
            entity_index: ``[pairs]``.
            relation_index: ``[pairs]``.
        """
        top = self._prepare_input("entity", entity, entity_index)
        bottom = self._prepare_input("relation", relation, relation_index)
        boundary_size = 2 * self.width
        above, below = (
            _select_rows(top[:, -boundary_size:], entity_index),
            _select_rows(bottom[:, :boundary_size], relation_index),
        )
        pair_count = above.size(0)
        if pair_count != below.size(0):
            raise PygkgeError(f"'entity' has {pair_count} rows but 'relation' has {below.size(0)}")
        blocks = [
            _create_block([top], self.width, entity_index),
            _create_block([above, below], self.width, None),
            _create_block([bottom], self.width, relation_index),
        ]
        del top, bottom, above, below  # Lowers the peak memory on a large graph.
        filters = self._fold_batch_norm(blocks, pair_count)
        upper, boundary, lower = zip(blocks, self.projections.parameters(), strict=True)
        hidden = self._project(*boundary, filters) + self._project(*upper, filters)
        hidden += self._project(*lower, filters)

        norm = self.hidden_norm
        hidden = dropout(hidden, self.hidden_dropout, self.training).to(norm.weight.dtype)
        update = norm.training and pair_count > 1
        mean, variance, momentum = _get_running_statistics(norm, update)
        return nn.functional.batch_norm(
            hidden, mean, variance, norm.weight, norm.bias, update, momentum, norm.eps
        ).relu_()

    def _prepare_input(self, name: str, x: Tensor, index: Tensor | None) -> Tensor:
        check_shape(name, x, "n", self.in_channels)
        if index is not None:
            check_shape(f"{name}_index", index, "pairs")
            if index.is_cpu:  # On a GPU, reading the values would synchronise in every batch.
                validate_index(f"{name}_index", index, x.size(0), "row")
        return dropout(x, self.input_dropout, self.training)

    def _project(self, block: _Block, weight: Tensor, filters: Tensor) -> Tensor:
        """Return the block's term of the projection, ``[pairs, in_channels]``."""
        pixels, windows, index = block
        dropout_mask = filters.new_ones(pixels.size(0), filters.size(0), 1)
        dropout_mask = dropout(dropout_mask, self.feature_dropout, self.training)
        project = partial(_convolve_and_project, windows=windows, filters=filters, weight=weight)
        if torch.compiler.is_exporting():  # A test of the size would restrict the dynamic dimension.
            return _select_rows(project(pixels, dropout_mask), index)
        if pixels.size(0) * weight.size(1) > MAX_SAVED_ELEMENTS:
            project = partial(checkpoint, project, use_reentrant=False)
        eager_cpu = pixels.is_cpu and not torch.compiler.is_compiling()  # each chunk count would recompile
        chunk_size = max((CPU_CHUNK_ELEMENTS if eager_cpu else MAX_SAVED_ELEMENTS) // weight.size(1), 1)
        if pixels.size(0) <= chunk_size:
            return _select_rows(project(pixels, dropout_mask), index)
        chunks = zip(pixels.split(chunk_size), dropout_mask.split(chunk_size), strict=True)
        return _select_rows(torch.cat([project(*chunk) for chunk in chunks]), index)

    def _fold_batch_norm(self, blocks: list[_Block], pair_count: int) -> Tensor:
        """Return the filters ``[filters, 10]`` with their batch norm folded in.

        A filter is linear, so its output's mean and variance follow from the windows' 10x10 moments,
        and the feature maps need no normalising pass.
        """
        norm, weight = self.feature_norm, self.conv.weight.flatten(1)
        update = norm.training and pair_count > 1
        mean, variance, momentum = _get_running_statistics(norm, update)
        if update:
            count = pair_count * (2 * self.height - 2) * (self.width - 2)
            with torch.autocast(weight.device.type, enabled=False):
                taps = weight.to(torch.promote_types(weight.dtype, torch.float32))
                moments = (
                    torch.stack([_compute_moments(block, taps.dtype) for block in blocks]).sum(0) / count
                )
                batch_mean = taps @ moments[:9, 9]
                batch_variance = (((taps @ moments[:9, :9]) * taps).sum(1) - batch_mean**2).relu()
            with torch.no_grad():
                mean += momentum * (batch_mean - mean)
                variance += momentum * (batch_variance * count / (count - 1) - variance)
            mean, variance = batch_mean, batch_variance
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return torch.cat([weight * scale[:, None], (norm.bias - mean * scale)[:, None]], 1).to(weight.dtype)
