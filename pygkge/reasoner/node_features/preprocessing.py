"""Encode the entities' text or attributes as one input matrix for the dual encoder."""

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.reasoner.node_features.dual_encoder import MIN_CHANNELS

NUM_KNOTS, MAX_CATEGORIES, MAX_SAMPLE_SIZE = 9, 256, 50_000
ScalerState = dict[str, Tensor]
"""Statistics of the original entities, so that entities added later are encoded the same way."""


def fit_scaler(graph: Graph, name: str) -> ScalerState:
    """Compute the statistics that standardise the node features ``name``: "text" or "attributes"."""
    scaler, stride = {}, 1 + graph.num_entities // MAX_SAMPLE_SIZE
    if name == "attributes" and (attributes := graph.attributes):
        numbers = attributes.numbers.T
        quantiles = torch.linspace(0, 1, NUM_KNOTS).double()
        knots = [column[~column.isnan()].sort().values for column in numbers]
        knots = [k[(quantiles * (len(k) - 1)).long()] if len(k) else quantiles for k in knots]
        category_counts = [
            (int(count), column, value)
            for column, codes in enumerate(attributes.categories.T)
            for value, count in enumerate(codes[codes >= 0].bincount().tolist())
            if count > 1
        ]
        common = torch.tensor(sorted(category_counts, reverse=True)[:MAX_CATEGORIES], dtype=torch.long).view(
            -1, 3
        )
        scaler = {
            "knots": torch.stack(knots) if knots else numbers.new_empty(0, NUM_KNOTS),
            "categories": common[:, 1:],
            "width": torch.tensor(attributes.vectors.size(1)),
        }
    sample = _build_raw_features(graph, name, scaler)[::stride]
    std = sample.var(0, correction=0).mean().sqrt()
    return scaler | {"mean": sample.mean(0), "spread": std + 1e-6}


def encode_node_features(graph: Graph, name: str, scaler: ScalerState) -> Tensor:
    """Return the standardised ``[num_entities, channels]`` features, padded to ``MIN_CHANNELS``."""
    x = _build_raw_features(graph, name, scaler).sub_(scaler["mean"]).div_(scaler["spread"])
    return torch.nn.functional.pad(x, (0, max(0, MIN_CHANNELS - x.size(1))))


def _build_raw_features(graph: Graph, name: str, scaler: ScalerState) -> Tensor:
    if name == "text":
        assert graph.text is not None
        return graph.text.vectors.float()
    attributes, knots, (column, value) = graph.attributes, scaler["knots"], scaler["categories"].T
    assert attributes is not None
    numbers = attributes.numbers[:, : len(knots), None]
    # Piecewise linear encoding between quantiles. A missing value gives zeros and sets an indicator.
    piecewise = ((numbers - knots[:, :-1]) / knots.diff()).nan_to_num(0, 1, 0).clamp(0, 1).float().flatten(1)
    vectors = attributes.vectors[:, : int(scaler["width"])].nan_to_num()
    vectors = torch.nn.functional.normalize(vectors) * vectors.size(1) ** 0.5 / 2
    return torch.cat(
        [piecewise, numbers[:, :, 0].isnan(), attributes.categories[:, column] == value, vectors], 1
    )
