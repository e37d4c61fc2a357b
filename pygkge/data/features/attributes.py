"""Numeric, categorical and vector attributes of the entities."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pygkge.errors import PygkgeError


@dataclass(frozen=True, eq=False, kw_only=True)
class Attributes:
    """Node attributes. ``numbers``, ``categories`` and ``vectors`` have a row for each entity."""

    numbers: Tensor
    """float64, with NaN for a missing value. A date is a fractional year."""
    number_names: list[str]
    categories: Tensor
    """int64 indices into the column's ``category_values``, with -1 for a missing value."""
    category_names: list[str]
    category_values: list[list[str]]
    vectors: Tensor
    """float32, with a row of NaN for an entity that has none. There may be no columns."""
    places: list[tuple[int, int]]
    """The (latitude, longitude) pairs of column indices of ``numbers``."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The column type of each table column or RDF predicate."""
    projections: dict[str, Tensor] = field(default_factory=dict)
    """The affine map from a wide ``x`` to each block of ``vectors``: a matrix, then a bias row."""


def build_attributes(
    num_entities: int,
    numbers: Mapping[str, Tensor],
    categories: Mapping[str, tuple[Tensor, list[str]]],
    blocks: Mapping[str, tuple[Tensor, Tensor]],
    column_types: dict[str, str],
) -> Attributes | None:
    """Stack named columns into ``Attributes``, or return ``None`` if there are none.

    Args:
        numbers: ``[num_entities]`` values.
        categories: ``[num_entities]`` codes, and the values that they index.
        blocks: ``[num_entities, width]`` vectors, NaN where missing, and their projection.
    """
    if not (numbers or categories or blocks):
        return None
    vectors = torch.cat([torch.empty(num_entities, 0), *(block for block, _ in blocks.values())], 1)
    return Attributes(
        numbers=torch.column_stack([torch.empty(num_entities, 0).double(), *numbers.values()]),
        number_names=list(numbers),
        categories=torch.column_stack(
            [torch.empty(num_entities, 0).long(), *(codes for codes, _ in categories.values())]
        ),
        category_names=list(categories),
        category_values=[values for _, values in categories.values()],
        vectors=vectors.where(vectors.isnan().all(1, keepdim=True), vectors.nan_to_num()),
        places=_find_coordinate_columns(numbers),
        kinds=column_types,
        projections={name: projection for name, (_, projection) in blocks.items()},
    )


def merge_attributes(
    old: Attributes | None, new: Attributes | None, ids: Tensor, num_entities: int
) -> Attributes | None:
    """Return ``num_entities`` rows: ``old`` first, with the values present in ``new`` written to ``ids``."""
    numbers, column_types = dict[str, Tensor](), dict[str, str]()
    categories, blocks = dict[str, tuple[Tensor, list[str]]](), dict[str, tuple[Tensor, Tensor]]()
    for part, rows in ((old, torch.arange(num_entities)), (new, ids)):
        if part is None:
            continue
        rows, column_types = rows[: len(part.numbers)], part.kinds | column_types
        for name, column in zip(part.number_names, part.numbers.T, strict=True):
            merged = numbers.setdefault(name, column.new_full([num_entities], torch.nan))
            merged[rows[~column.isnan()]] = column[~column.isnan()]
        for name, codes, values in zip(
            part.category_names, part.categories.T, part.category_values, strict=True
        ):
            merged, known_values = categories.get(name, (torch.full([num_entities], -1), []))
            code_by_value = {value: i for i, value in enumerate(dict.fromkeys(known_values + values))}
            new_codes = torch.tensor([code_by_value[value] for value in values]).long()
            merged[rows[codes >= 0]] = new_codes[codes[codes >= 0]]
            categories[name] = merged, list(code_by_value)
        has_vector = ~part.vectors.isnan().all(1)
        widths = [projection.shape[1] for projection in part.projections.values()]
        for (name, projection), block in zip(
            part.projections.items(), part.vectors.split(widths, 1), strict=True
        ):
            merged, old_projection = blocks.setdefault(
                name, (torch.full([num_entities, block.shape[1]], torch.nan), projection)
            )
            if not old_projection.equal(projection):
                raise PygkgeError(
                    f"the new {name} has a different projection from the old one; give update the PyG "
                    "object itself, or load it with features=[]"
                )
            merged[rows[has_vector]] = block[has_vector]
    for name in numbers.keys() & categories.keys():
        raise PygkgeError(f"{name!r} holds numbers in one graph and categories in the other")
    return build_attributes(num_entities, numbers, categories, blocks, column_types)


def _find_coordinate_columns(numbers: Mapping[str, Tensor]) -> list[tuple[int, int]]:
    """Pair the in-range columns whose names differ only by the axis, as ``home_lat`` and ``home_lng``."""

    def index_by_other_words(pattern: str, low: int, high: int) -> dict[tuple[str, ...], int]:
        column_by_words = {}
        for i, (name, column) in enumerate(numbers.items()):
            words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
            others = tuple(word for word in words if not re.fullmatch(pattern, word))
            if len(others) < len(words) and not ((column < low) | (column > high)).any():
                column_by_words[others] = i
        return column_by_words

    latitudes = index_by_other_words("lat|latitude", -90, 90)
    longitudes = index_by_other_words("lon|lng|long|longitude", -180, 360)
    return [(column, longitudes[words]) for words, column in latitudes.items() if words in longitudes]
