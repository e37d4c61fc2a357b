"""The initial weights with which RMCNN scores like its guide, a dot product inside the network."""

from typing import cast

from torch import Tensor, nn

from pygkge.nn import ConvDecoder, RelationalMemory

GUIDE_SCALE = 2.0


def initialize_as_product(memory: RelationalMemory) -> None:
    """Set the weights so that a step is close to ``sigmoid(x) M + tanh(norm(-x)) / 2``.

    The values are negated, so that a unit of the memory can change sign.
    """
    size, qkv, last = memory.size, cast(nn.Linear, memory.qkv[0]), cast(nn.Linear, memory.mlp[-1])
    for parameter in (qkv.bias, last.bias, *memory.input_gates.parameters(), memory.memory_gates.weight):
        parameter.zero_()
    nn.init.eye_(qkv.weight[2 * size :]).neg_()
    last.weight.mul_(0.1)
    nn.init.eye_(memory.input_gates.weight[size:])
    memory.input_gates.bias[size:] = -1


def initialize_as_sum(decoder: ConvDecoder) -> None:
    """Set the weights so that the score is ``GUIDE_SCALE * third.sum()``, for ``third > -2``.

    One filter copies ``third`` from the top of its window, and another the last two rows from the bottom.
    """
    filters, bias = decoder.conv.weight[:, 0], cast(Tensor, decoder.conv.bias).zero_()
    weights = decoder.output.weight.zero_().view(len(filters), decoder.height - 2, -1)
    filters[:2], bias[:2] = 0, 2
    filters[:1, 0, 2], filters[1:2, 2, 2] = 1, 1
    weights[:1, :, ::3], weights[1:2, -2:, ::3] = GUIDE_SCALE, GUIDE_SCALE
    decoder.output.bias.fill_(-2 * weights.sum())
