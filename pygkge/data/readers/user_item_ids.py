"""Ratings tables, which number their users and their items independently."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pygkge.data.readers.columns import normalize_header
from pygkge.data.readers.edges import TripleTable, add_type_prefixes, parse_id_space
from pygkge.progress import log

_ENDPOINTS = {"head": 0, "tail": 2}


def apply_id_spaces(tables: Sequence[TripleTable], inherited_headers: Mapping[str, str]) -> list[TripleTable]:
    """Return ``tables`` with ``Type::`` prefixed to the ids of columns that have their own id space.

    Those are the columns in ``inherited_headers``, such as ``{"tail": "movieId(movie)"}``, and a user
    column and an item column that share an id.
    """
    spaces = {
        normalize_header(header): parse_id_space(header)
        for role, header in inherited_headers.items()
        if role in _ENDPOINTS
    }
    ratings = [edges for edges in tables if edges.has_user_item_ids]
    if ratings and not inherited_headers:
        all_ratings = pa.concat_tables([edges.table for edges in ratings], promote_options="permissive")
        if pc.any(pc.is_in(all_ratings["head"], pc.unique(all_ratings["tail"]))).as_py():
            headers = [normalize_header(_get_header(ratings[0], index)) for index in _ENDPOINTS.values()]
            spaces = {header: header.removesuffix("id") for header in headers}
            message = "%s: equal ids in the two columns are different entities, such as %s::1 and %s::1"
            log.info(message, ratings[0].cells.name, *spaces.values())
    return [_prefix_ids(edges, spaces) for edges in tables]


def _prefix_ids(edges: TripleTable, spaces: Mapping[str, str]) -> TripleTable:
    for role, index in _ENDPOINTS.items():
        header = _get_header(edges, index)
        if role not in edges.typed_headers and (space := spaces.get(normalize_header(header))):
            table = edges.table.set_column(index, role, add_type_prefixes(edges.table[role], space))
            edges = replace(
                edges, table=table, typed_headers=edges.typed_headers | {role: f"{header}({space})"}
            )
    return edges


def _get_header(edges: TripleTable, role_index: int) -> str:
    column_index = edges.column_indices[role_index]
    return "" if column_index is None else edges.cells.header[column_index]
