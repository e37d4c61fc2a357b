"""Slow reference implementations of the layers."""

import torch
from torch import nn


class ReferenceDecoder(nn.Module):
    """A standard ConvE decoder without dropout, with copies of the weights of ``decoder``."""

    def __init__(self, decoder):
        super().__init__()
        filters, dim = decoder.conv.out_channels, decoder.in_channels
        self.shape = (1, 2 * decoder.height, decoder.width)
        self.conv = nn.Conv2d(1, filters, 3, bias=False)
        self.feature_norm = nn.BatchNorm2d(filters)
        self.hidden_norm = nn.BatchNorm1d(dim)
        self.to(decoder.conv.weight.dtype)
        for name, module in self.named_children():
            module.load_state_dict(getattr(decoder, name).state_dict())
        self.projection = nn.Parameter(
            concatenate_projections([p.weight.detach() for p in decoder.projections], filters)
        )
        self.train(decoder.training)

    def forward(self, entity, relation):
        image = torch.cat([entity, relation], 1).view(-1, *self.shape)
        features = self.feature_norm(self.conv(image)).relu()
        return self.hidden_norm(features.flatten(1) @ self.projection.T).relu()


def concatenate_projections(weights, filters):
    """Return the decoder's three projections as one matrix over whole feature maps."""
    return torch.cat([weight.unflatten(1, (filters, -1)) for weight in weights], 2).flatten(1)


def compute_reference_mean(messages, target, num_targets, weight=None):
    """Return each target's weighted mean of ``messages``, computed with a dense matrix."""
    matrix = (torch.arange(num_targets)[:, None] == target).to(messages.dtype)
    if weight is not None:
        matrix = matrix * weight
    total = matrix.sum(1, keepdim=True)
    return matrix @ messages / total.where(total != 0, 1)


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    grad_output = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, grad_output, retain_graph=True),
        torch.autograd.grad(expected, inputs, grad_output, retain_graph=True),
    )
