"""A graph's attributes and text vectors as PyG's node feature matrix ``x``."""

import torch
from torch import Tensor

from pygkge.data.features.attributes import Attributes
from pygkge.data.features.text import TextEmbeddings

MAX_ONE_HOT_VALUES = 256
"""The number of most frequent values of a categorical column that get a column in ``x``."""


def build_feature_matrix(attributes: Attributes | None, text: TextEmbeddings | None) -> Tensor | None:
    """Concatenate numbers, one-hot categories, attribute vectors and text vectors, in that order.

    Numbers from a node table or RDF are standardised. A missing value becomes 0.

    Returns:
        A float32 ``[num_entities, num_features]`` tensor, or ``None`` if both arguments are ``None``.
    """
    blocks = []
    if attributes is not None:
        for name, column in zip(attributes.number_names, attributes.numbers.T, strict=True):
            blocks.append(_standardize_column(column) if name in attributes.kinds else column)
        for codes in attributes.categories.T:
            counts = codes[codes >= 0].bincount()
            frequent_codes = counts.argsort(descending=True, stable=True)[:MAX_ONE_HOT_VALUES].sort().values
            blocks.append(codes[:, None] == frequent_codes)
        blocks.append(attributes.vectors)
    if text is not None:
        blocks.append(text.vectors)
    return torch.column_stack([block.float() for block in blocks]).nan_to_num_() if blocks else None


def _standardize_column(column: Tensor) -> Tensor:
    centered = column - column.nanmean()
    return centered / centered.square().nanmean().sqrt()
