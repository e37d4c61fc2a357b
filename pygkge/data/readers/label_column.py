"""The optional column that labels each triple as true or false."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.columns import METADATA_HEADERS, format_columns_option, normalize_header
from pygkge.data.readers.source import StringTable, sample_unique_values
from pygkge.errors import PygkgeError
from pygkge.progress import log

_TRUE_VALUES = {"1", "+1", "1.0", "true", "t", "yes", "y", "pos", "positive"}
_FALSE_VALUES = {"0", "-1", "0.0", "-1.0", "false", "f", "no", "n", "neg", "negative"}
BOOLEAN_VALUES = _TRUE_VALUES | _FALSE_VALUES
_LABEL_HEADER = re.compile("(is)?(label|truth(value)?|true|positive|correct|valid|fact|exists|gold|class)")
_NEGATED_HEADER = re.compile("(is)?(negated|negation|negative|not|false)")
_QUALIFIER_HEADERS = ("modifier", "qualifier")
"""Columns in which the word ``not`` negates the triple."""


def detect_label_column(cells: StringTable, triple_indices: list[int | None]) -> int | None:
    """Return the index of the label column outside ``triple_indices``. Warn about other boolean columns."""
    names = {i: normalize_header(name) for i, name in enumerate(cells.header) if i not in triple_indices}
    for index, name in names.items():
        values = sample_unique_values(cells, index) if _LABEL_HEADER.fullmatch(name) else set()
        if _NEGATED_HEADER.fullmatch(name) or (values & _FALSE_VALUES and len(values - BOOLEAN_VALUES) <= 2):
            return index
        if name in _QUALIFIER_HEADERS and compute_false_mask(cells, triple_indices, index).any():
            return index
    is_only_unnamed_column = len(names) == 1 and not any(cells.header)
    for index, name in names.items():
        if name not in METADATA_HEADERS and _has_both_labels(cells, index):
            if is_only_unnamed_column and not is_relation_sign(cells, triple_indices[1], index):
                return index
            log.warning(
                "%s: boolean column %s is ignored, so every row is read as true. To use it as the "
                "label column, pass %s",
                cells.name,
                cells.format_column(index),
                format_columns_option(cells.header, *triple_indices, index),
            )
    return None


def is_relation_sign(cells: StringTable, relation_index: int | None, index: int) -> bool:
    """Return whether column ``index`` is a boolean function of the relation, such as -1 for ``inhibits``."""
    if relation_index is None:
        return False
    table = pa.table({"relation": cells.column(relation_index), "value": cells.column(index)})
    pair_count = len(table.group_by(table.column_names).aggregate([]))
    is_function = pair_count == len(pc.unique(table["relation"])) and 2 * pair_count <= len(table)
    return is_function and _has_both_labels(cells, index)


def compute_false_mask(cells: StringTable, triple_indices: list[int | None], index: int) -> np.ndarray:
    """Return the ``[rows]`` mask of the triples that column ``index`` labels as false. Blank means true."""
    name = normalize_header(cells.header[index])
    values = pc.utf8_lower(pc.utf8_trim_whitespace(cells.column(index).fill_null("")))
    if name in _QUALIFIER_HEADERS:
        return pc.match_substring_regex(values, r"^not\b").to_numpy()
    false_values = _TRUE_VALUES | {"not"} if _NEGATED_HEADER.fullmatch(name) else _FALSE_VALUES
    is_valid = pc.is_in(values, pa.array([*BOOLEAN_VALUES, *false_values, ""])).to_numpy()
    for row in np.flatnonzero(~is_valid)[:1]:
        option = format_columns_option(cells.header, *triple_indices, None)
        raise PygkgeError(
            f"{cells.format_location(row)}: label column {cells.format_column(index)} has the value "
            f"{cells.column(index)[row].as_py()[:60]!r}; expected true/false, yes/no or 1/0. To ignore "
            f"this column, pass {option} (with the trailing comma)"
        )
    return pc.is_in(values, pa.array(list(false_values))).to_numpy()


def _has_both_labels(cells: StringTable, index: int) -> bool:
    values = sample_unique_values(cells, index)
    return values <= BOOLEAN_VALUES and bool(values & _TRUE_VALUES) and bool(values & _FALSE_VALUES)
