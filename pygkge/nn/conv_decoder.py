"""RMCNN's convolutional decoder."""

import torch
from torch import Tensor, nn

from pygkge.nn.checks import check_shape
from pygkge.ops.cuda.triton_support import should_use_triton
from pygkge.ops.dropout import dropout
from pygkge.ops.shapes import get_image_shape
lazy from pygkge.ops.cpu.fused_conv_relu import conv_relu_sum
lazy from pygkge.ops.cuda.fused_conv_relu import triton_conv_relu_sum


class ConvDecoder(nn.Module):
    r"""RMCNN's decoder (Shi, Zhao and Wu 2023), which scores three encoded vectors by a 2D convolution.

    .. math:: s = \mathrm{vec}(\mathrm{ReLU}(\mathrm{reshape}([y_1, y_2, y_3]) * \omega))^\top w + b

    Args:
        in_channels: Size ``N`` of each vector.
        filters: Number of 3x3 filters :math:`\omega`.
        dimension_conversion: Whether to reshape the ``N x 3`` matrix to ``h x 3w``, e.g. 100x3 to 10x30.
        feature_dropout: Dropout on the feature maps' elements. A row's candidates share one mask.
    """

    def __init__(
        self,
        in_channels: int,
        filters: int = 32,
        dimension_conversion: bool = True,
        feature_dropout: float = 0.0,
    ):
        super().__init__()
        self.feature_dropout = feature_dropout
        self.height, self.width = in_channels, 1
        if dimension_conversion:
            self.height, self.width = get_image_shape(in_channels, "the encoding's size")
        self.conv = nn.Conv2d(1, filters, 3)
        # The paper's two output layers have no activation between them, so they are merged.
        self.output = nn.Linear(filters * (self.height - 2) * (3 * self.width - 2), 1)

    def reset_parameters(self) -> None:
        """Reinitialise all learnable parameters."""
        self.conv.reset_parameters()
        self.output.reset_parameters()

    def forward(self, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
        """Return the scores ``[rows, n]``.

        The windows are summed in float64. Before the bias is added, their sum can be hundreds of times the
        differences between candidates, and float32 would round those differences to ties.

        Args:
            first: ``[rows, N]``.
            second: ``[rows, N]``.
            third: The candidates ``[rows, n, N]``, or ``[1, n, N]`` if the rows share them.
        """
        size = self.height * self.width
        check_shape("first", first, "rows", size)
        check_shape("second", second, len(first), size)
        check_shape("third", third, 1 if len(third) == 1 else len(first), "n", size)
        (filters, weights), pixels = (
            self.compute_window_weights(first, second),
            third.expand(len(first), -1, -1).mT,
        )
        if self.training and self.feature_dropout:  # ReLU commutes with a non-negative factor.
            filters = filters * dropout(torch.ones_like(filters[..., :1]), self.feature_dropout, True)
        if should_use_triton(weights, pixels.size(0) * pixels.size(2)):
            total = triton_conv_relu_sum(filters, weights, pixels)
        elif pixels.is_cpu and weights.itemsize >= 4 and not torch.compiler.is_compiling():
            total = conv_relu_sum(filters, weights, pixels)
        else:
            shifted = [pixels[:, i * self.width : i * self.width + len(weights)] for i in range(3)]
            taps = torch.stack([*shifted, torch.ones_like(shifted[0])], 2)
            total = (weights[:, None] @ (filters @ taps).relu_()).sum((1, 2), dtype=torch.float64)
        return (total + self.output.bias).to(weights.dtype)

    def compute_window_weights(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ``filters`` and ``weights`` of :func:`~pygkge.ops.cpu.fused_conv_relu.conv_relu_sum`.

        The convolution is linear, so ``first`` and ``second`` are convolved once per row. Each window then
        holds one column of ``third``, in one of three phases: three products per feature instead of nine.
        """
        image = torch.stack([first, second, torch.zeros_like(first)], 2).view(len(first), 1, self.height, -1)
        shared = self._group_by_window(self.conv(image)).unsqueeze(3)
        columns = self.conv.weight[:, 0].flip(2).permute(2, 0, 1).flatten(0, 1)
        filters = torch.cat([columns.expand(*shared.shape[:2], -1, -1), shared], 3)
        maps = self.output.weight.view(1, self.conv.out_channels, self.height - 2, -1)
        return filters, self._group_by_window(maps)[0]

    def _group_by_window(self, maps: Tensor) -> Tensor:
        """Reshape ``[n, filters, h - 2, 3w - 2]`` to ``[n, (h - 2) w, 3 filters]``, zero-padding phases."""
        phased = nn.functional.pad(maps, (0, 2)).unflatten(3, (self.width, 3))
        return phased.permute(0, 2, 3, 4, 1).reshape(len(maps), -1, 3 * maps.size(1))
