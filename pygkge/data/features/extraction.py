"""Extracts attributes and text embeddings from node properties."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch

from pygkge.data.features.attributes import Attributes, build_attributes
from pygkge.data.features.text import TextEmbeddings
from pygkge.data.features.text_encoder import encode_texts
from pygkge.data.readers.columns import find_column_by_name
from pygkge.data.readers.properties import NodeProperties, NodeProperty
from pygkge.data.readers.rdf import RDFS_LABEL
from pygkge.data.readers.values import (
    CATEGORY,
    COLUMN_TYPES,
    MISSING_VALUES,
    infer_column_type,
    read_categories,
    read_numbers,
)
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.progress import log

MAX_PREDICATES = 64
MAX_CATEGORY_LENGTH = 64
MAX_TEXT_LENGTH = 1000
_MAX_UNIQUE_BY_CHANCE = 20
"""Up to this many values of a categorical column may all differ by chance."""


@dataclass(frozen=True)
class Feature:
    """A parsed column or RDF predicate."""

    column_type: str
    values: pd.Series
    """The values indexed by entity label, without missing ones."""


def parse_column_list(columns: str | Sequence[str] | None) -> list[str] | None:
    """Return the distinct, non-empty names in a sequence or a comma-separated string."""
    if columns is None:
        return None
    names = columns.split(",") if isinstance(columns, str) else map(str, columns)
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def read_features(
    properties: NodeProperties, columns: list[str] | None, old: Attributes | None, skip: list[str]
) -> dict[str, Feature]:
    """Parse ``columns``; by default those of ``old``, or else the useful RDF literals not in ``skip``."""
    if columns is None and old is None:
        return _read_rdf_literals(properties, skip)
    column_types = old.kinds if old else {}
    values = dict(zip(old.category_names, old.category_values, strict=True)) if old else {}
    features = {}
    for entry in column_types if columns is None else columns:
        name, _, suffix = entry.rpartition(":")
        name, column_type = (name, suffix) if name and suffix in COLUMN_TYPES else (entry, None)
        if (position := find_column_by_name(list(column_types), name)) is not None:
            name = list(column_types)[position]
        column_type = column_type or column_types.get(name)
        if node_property := _find_property(properties, name, "--features", required=columns is not None):
            strict = columns is not None or bool(properties.tables)
            features[name] = feature = _parse_feature(
                name, node_property, column_type, values.get(name, []), strict
            )
            if column_type is None and feature.values.empty:
                raise PygkgeError(f"the column {name!r} has no values; leave it out of --features")
            is_all_distinct = len(feature.values) > _MAX_UNIQUE_BY_CHANCE and feature.values.is_unique
            if column_type is None and feature.column_type == CATEGORY and is_all_distinct:
                raise PygkgeError(
                    f"no two nodes have the same {name}, so it is not categorical; if it is text, use --text"
                )
    return features


def convert_to_attributes(features: dict[str, Feature], entities: Vocabulary) -> Attributes | None:
    """Return ``features`` with a row for each of ``entities``, or ``None`` if there are none."""
    numbers, categories = {}, {}
    for name, feature in features.items():
        column = feature.values.reindex(entities.labels)
        if feature.column_type == CATEGORY:
            codes, values = pd.factorize(column, sort=True)
            categories[name] = torch.tensor(codes).long(), list(values)
        else:
            numbers[name] = torch.tensor(column.to_numpy(float))
    column_types = {name: feature.column_type for name, feature in features.items()}
    return build_attributes(len(entities), numbers, categories, {}, column_types)


def read_descriptions(properties: NodeProperties, columns: list[str], required: bool) -> dict[str, list[str]]:
    """Return each node's non-missing values in ``columns``. If ``required``, raise if there are none."""
    descriptions: dict[str, list[str]] = {}
    for node_property in filter(
        None, (_find_property(properties, name, "--text", required) for name in columns)
    ):
        for label, cell in zip(node_property.labels, node_property.cells, strict=True):
            if cell.lower() not in MISSING_VALUES:
                descriptions.setdefault(label, []).append(cell)
    if required and not descriptions:
        raise PygkgeError(f"there is no text in {', '.join(columns)}")
    return descriptions


def encode_descriptions(
    descriptions: dict[str, list[str]], names: dict[str, str], columns: list[str], model: str, device: str
) -> TextEmbeddings | None:
    """Encode ``name, description`` for each label in ``names``, which has every entity in order."""
    parts = ([" ".join(name.split()), *descriptions.get(label, ())] for label, name in names.items())
    texts = [", ".join(dict.fromkeys(filter(None, part))) for part in parts]
    if truncated_count := sum(len(text) > MAX_TEXT_LENGTH for text in texts):
        log.warning(
            "truncated %s of the texts to %s characters", f"{truncated_count:,}", f"{MAX_TEXT_LENGTH:,}"
        )
    if not any(texts):
        return None
    encoded = encode_texts([text[:MAX_TEXT_LENGTH] for text in texts if text], model, device)
    vectors = encoded.new_zeros(len(texts), encoded.shape[1])
    vectors[torch.tensor(list(map(bool, texts)))] = encoded
    name_only = torch.tensor([label not in descriptions for label in names])
    return TextEmbeddings(vectors=vectors, columns=columns, model=model, name_only=name_only)


def _find_property(properties: NodeProperties, name: str, option: str, required: bool) -> NodeProperty | None:
    node_property = properties.find_property(name)
    if node_property is None and required:
        hint = (
            f"the nodes have {', '.join(properties.list_names()):.300}"
            if properties.list_names()
            else "give --nodes too"
        )
        raise PygkgeError(f"there is no column {name!r} for {option}; {hint}")
    if node_property is None and properties.tables:
        log.warning("the node table has no column %r, which the run uses", name)
    return node_property


def _parse_feature(
    name: str, node_property: NodeProperty, column_type: str | None, known_values: list[str], strict: bool
) -> Feature:
    column_type = column_type or node_property.column_type or infer_column_type(name, node_property.cells)
    if column_type == CATEGORY:
        values = read_categories(node_property.cells, known_values)
        if strict:
            _warn_about_similar_categories(name, [*known_values, *values.unique()])
    else:
        if column_type is None and not node_property.is_localized and "," not in "".join(node_property.cells):
            column_type = "number"
        values, column_type = read_numbers(
            name, node_property.cells, column_type, node_property.where, strict
        )
    return Feature(column_type, values.set_axis(node_property.labels[values.index]))


def _warn_about_similar_categories(name: str, values: list[str]) -> None:
    first_spelling: dict[str, str] = {}
    for value in values:
        other = first_spelling.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
        if other != value:
            log.warning("%s: %r and %r look alike, but are kept as two categories", name, other, value)
            return


def _read_rdf_literals(properties: NodeProperties, text_columns: list[str]) -> dict[str, Feature]:
    """Parse the useful predicates. They were not requested, so an invalid one is skipped with a warning."""
    features, skipped = dict[str, Feature](), []
    used = {RDFS_LABEL, *map(properties.resolve_predicate, text_columns)}
    for name, iri in properties.get_predicates().items():
        if iri in used:
            continue
        node_property = properties.find_predicate(iri) if len(features) < MAX_PREDICATES else None
        try:
            feature = node_property and _parse_feature(name, node_property, None, [], strict=False)
        except PygkgeError as error:
            feature = None
            log.warning("%s", error)
        if node_property and feature and _is_useful(feature, is_typed=node_property.column_type is not None):
            features[name] = feature
        else:
            skipped.append(name)
    if skipped:
        log.warning("these predicates' values are not taken as features: %.300s", ", ".join(skipped))
    return features


def _is_useful(feature: Feature, is_typed: bool) -> bool:
    values = feature.values
    if values.empty or is_typed or feature.column_type != CATEGORY:
        return not values.empty
    return 2 * values.nunique() <= len(values) and values.str.len().max() <= MAX_CATEGORY_LENGTH
