"""Header names: normalisation, lookup, the ``--columns`` option, and detection of a header row."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from pygkge.errors import PygkgeError

ROLES = ("head", "relation", "tail")

Columns = str | Sequence[str | int]
"""The head, relation, tail and optional label columns, by name or 1-based number; or ``"a,b,c"``."""

# In order of priority. Pairs from "from/to" on also name dates and coordinates, so an earlier pair wins.
_ENDPOINT_HEADERS = (
    ":startid/:endid ~from/~to head/tail subject|subj/object|obj entity1/entity2 node1/node2 "
    "source|src/target|destination|dst|dest|tgt h/t s/o from/to start/end xid|xname/yid|yname"
)
_RELATION_HEADERS = (
    ":type ~label relation predicate relationship relationtype relationshiptype metaedge edgetype reltype "
    "linktype rel pred edge interaction property type label r p"
)
HEADER_SUFFIXES = ("", "id", "name", "label", "entity", "node", "nodeid")
METADATA_HEADERS = ("id", "index", "split", "modifier", "qualifier", "weight", "known")
"""Columns that are never suggested as the relation or as the label."""
_USER_ITEM_IDS = re.compile("(user|customer)id,(item|product|movie|film|book|song|track|artist|game)id")
_NUMBER = re.compile(r"\s*[+-]?(\d+|\d*\.\d+)([eE][+-]?\d+)?\s*")
_APOC_HEADERS = {"_start": ":startid", "_end": ":endid", "_type": ":type", "_id": ":id", "_labels": ":label"}


@lru_cache(maxsize=4096)
def normalize_header(name: str) -> str:
    """Return ``name`` without case, punctuation, Neo4j's id space and options, or a suffix as ``:token``."""
    name = _APOC_HEADERS.get(name) or re.sub(
        r"\(.*?\)|\{.*?}|^properties\.|[\s_.\-\"'#?]", "", name.casefold()
    )
    if neo4j := re.search(":(startid|endid|type|id|label|ignore)$", name):
        return neo4j[0]
    return re.sub(
        r":(token|str(ing)?|int(eger)?|long|float|double|bool(ean)?|date(time)?)(seq|\[])?$", "", name
    )


def get_header_stem(name: str) -> str:
    """Return the normalised ``name`` without a suffix, as ``head`` for ``head_id``."""
    return re.sub(f"(?<=.)({'|'.join(HEADER_SUFFIXES[1:])}|index)$", "", normalize_header(name))


def is_number(text: str) -> bool:
    """Return whether ``text`` is a decimal number, optionally with an exponent."""
    return bool(_NUMBER.fullmatch(text))


def mask_digits(label: str) -> str:
    """Replace each run of digits by ``0``, so that ``node1`` and ``node23`` compare equal."""
    return re.sub(r"\d+", "0", label)


def find_columns(header: Sequence[str], names: str | Iterable[str]) -> list[int]:
    """Return the indices of the columns with the normalised ``names``, in the order of ``names``."""
    keys = list(map(normalize_header, header))
    return [keys.index(name) for name in (names.split() if isinstance(names, str) else names) if name in keys]


def find_column_by_name(header: Sequence[str], name: str) -> int | None:
    """Return the index of the column ``name``: an exact match, or else a normalised one."""
    if name and name in header:
        return header.index(name)
    keys, untyped = (
        [normalize_header(name)] if normalize_header(name) else [],
        [cell.partition(":")[0] for cell in header],
    )
    return next(iter(find_columns(header, keys) + find_columns(untyped, keys)), None)


def find_column(header: list[str], name: str) -> int | None:
    """Return the index of the column that ``name`` gives by name or by 1-based number."""
    if (column := find_column_by_name(header, name)) is not None:
        return column
    return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= len(header) else None


def parse_columns(columns: Columns | None) -> list[str]:
    """Parse ``--columns`` into three or four names, of which some may be empty. ``None`` gives ``[]``."""
    if columns is None:
        return []
    requested = [str(name).strip() for name in (columns.split(",") if isinstance(columns, str) else columns)]
    non_empty = [name for name in requested if name]
    if not 2 <= len(non_empty) == len(set(non_empty)) or len(requested) > 4:
        raise PygkgeError(
            f"--columns is {columns!r}; expected 2 to 4 distinct columns, as in head,relation,tail"
        )
    return [requested[0], "", requested[1]] if len(requested) == 2 else requested


def format_columns_option(header: Sequence[str], *indices: int | None) -> str:
    """Return the ``--columns`` option that selects ``indices``, in backticks for a message."""
    if len(indices) == 3 and indices[1] is None:
        indices = indices[::2]
    names = ",".join("" if i is None else header[i] or str(i + 1) for i in indices)
    return f"`--columns {names}`" if re.fullmatch(r"[\w,.:-]*", names) else f"`--columns '{names}'`"


def find_endpoint_columns(header: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the candidate head columns and tail columns. More than one of either is an ambiguity."""
    heads, tails, has_pair = list[int](), list[int](), False
    for pair in _ENDPOINT_HEADERS.split():
        matches = [
            [find_columns(header, [stem + suffix for stem in end.split("|")]) for end in pair.split("/")]
            for suffix in HEADER_SUFFIXES
        ]
        matches.sort(key=all, reverse=True)  # Prefer equal suffixes: head_id with tail_id.
        head, tail = ([i for match in matches for i in match[end]][:1] for end in (0, 1))
        if has_pair and pair == "from/to":
            break
        if (head and tail) or not has_pair:
            heads, tails = heads + head, tails + tail
        has_pair |= bool(head and tail)
        if has_pair and pair[0] in ":~":
            break
    return (sorted(heads), sorted(tails)) if has_pair else (heads[:1], tails[:1])


def find_relation_columns(header: Sequence[str]) -> list[int]:
    """Return the candidate relation columns, in order of priority."""
    names = [name + suffix for name in _RELATION_HEADERS.split() for suffix in HEADER_SUFFIXES[:3]]
    is_kgx = find_columns(header, "subject") and not find_columns(header, ":type ~label")
    return find_columns(header, dict.fromkeys(["predicate", *names] if is_kgx else names))


def is_user_item_header(header: Sequence[str]) -> bool:
    """Return whether ``header`` starts with a user id and an item id, as ``userId,movieId`` does."""
    return bool(_USER_ITEM_IDS.fullmatch(",".join(map(normalize_header, header[:2]))))


def is_edge_header(
    requested: list[str], is_query_table: bool, cells: list[str], rows_below: list[list[str]]
) -> bool:
    """Return whether the row ``cells`` of a text file is its header, given the rows that follow it."""
    if not all(name.isdecimal() for name in requested if name):
        return all(find_column_by_name(cells, name) is not None for name in requested if name)
    if is_user_item_header(cells):
        return True
    data_cells = cells[cells[0] == "" :]
    if len(data_cells) > 1 and data_cells == [
        str(i) for i in range(len(data_cells))
    ]:  # pandas' default header.
        return cells[0] == "" or not all("".join(row).isdecimal() for row in rows_below)
    other_rows = [row for row in rows_below if row != cells]
    if _is_text_above_numbers(cells, other_rows):
        return True
    heads, tails = find_endpoint_columns(cells)
    role_count = bool(heads) + bool(tails) + bool(find_relation_columns(cells))
    names_relation = len(cells) == 3 and normalize_header(cells[1]) in (
        "relation",
        "predicate",
        "relationship",
    )
    is_complete = all(cell.strip(" ?") for cell in cells)
    if not (heads and tails) and not (
        is_complete and (names_relation or (is_query_table and role_count == 2))
    ):
        return False
    if role_count == 2 and not names_relation:  # Entities may be named node1 and node2.
        patterns = {mask_digits(cells[i]) for i in heads + tails}
        return not any(mask_digits(cell) in patterns for row in other_rows for cell in row)
    # A middle cell that later rows repeat is a relation. "type" and "label" are common as both.
    is_repeated = len(cells) == 3 and any(row[1:2] == cells[1:2] for row in other_rows)
    return not is_repeated or normalize_header(cells[1]) in ("type", "label")


def _is_text_above_numbers(cells: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether ``cells`` are words that no row repeats, above a column of only numbers."""
    names = {cell for cell in cells if cell.strip()}
    if len(rows_below) < 3 or len(names) < 2 or any(len(row) != len(cells) for row in rows_below):
        return False
    columns = list(zip(*rows_below, strict=True))
    # Only an index column or an empty one may lack a name; otherwise the row is a title.
    is_title = any(
        not cell.strip() and any(column) for cell, column in zip(cells[1:], columns[1:], strict=True)
    )
    if is_title or not all(re.match(r"\s*[^\W\d]", name) for name in names):
        return False
    is_repeated = any(names.intersection(column) for column in columns)
    return not is_repeated and any(all(map(is_number, column)) for column in columns)
