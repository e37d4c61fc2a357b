"""Applies ``EdgeOptions`` to the rows of each split: the weight threshold, and undirected relations.

A split stores both directions of an undirected edge, so every index and model sees both.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pygkge.data.edge_attributes import ATTRIBUTE_NAMES, EdgeAttributes, EdgeOptions, find_reversible
from pygkge.data.index import AnswerIndex
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
from pygkge.progress import log

type SplitRows = dict[str, EdgeAttributes]
"""The rows of each split. Their values are any of ``ATTRIBUTE_NAMES`` and ``is_undirected`` (0 or 1)."""


def filter_by_weight(splits: SplitRows, options: EdgeOptions, name: str) -> SplitRows:
    """Drop the rows below ``options.min_weight``, or warn about negative weights if it is not set."""
    weights = [rows.values["weight"] for rows in splits.values() if "weight" in rows.values]
    if not weights:
        if options.min_weight is not None and "min_weight" not in options.inherited:
            raise PygkgeError("--min-weight needs weights; name their column with --weight")
        return splits
    weight, threshold = torch.cat(weights), options.min_weight
    if missing_count := int(weight.isnan().sum()):
        log.warning("%s: %s rows have no weight, and are kept as facts", name, f"{missing_count:,}")
    if threshold is None:
        if negative_count := int((weight < 0).sum()):
            warn_about_negative_weights(name, negative_count, "--min-weight 0")
        return splits
    if len(weight) and (weight < threshold).all():
        raise PygkgeError(
            f"{name}: --min-weight {threshold:g} drops every row; the maximum is {weight.max():g}"
        )
    log.info(
        "%s: dropped %s rows with a weight below %g", name, f"{int((weight < threshold).sum()):,}", threshold
    )
    return {
        split: rows[~(rows.values["weight"] < threshold)] if "weight" in rows.values else rows
        for split, rows in splits.items()
    }


def warn_about_negative_weights(name: str, row_count: int, flags: str) -> None:
    """Warn that ``row_count`` rows with a negative weight became facts, and that ``flags`` drops them."""
    log.warning(
        "%s: %s rows have a negative weight, but were read as facts; %s drops them",
        name,
        f"{row_count:,}",
        flags,
    )


def find_undirected_relations(
    splits: SplitRows, relations: Vocabulary, options: EdgeOptions
) -> tuple[int, ...]:
    """Return the ids of the relations that ``options`` names, or whose rows are all declared undirected."""
    if isinstance(options.undirected, bool):
        return tuple(range(len(relations))) if options.undirected else ()
    names = options.undirected or []
    if "undirected" in options.inherited:
        names = [name for name in names if relations.find_matches(name)]
    found = set(relations.encode(names).tolist())
    if any("is_undirected" in rows.values for rows in splits.values()):
        relation = torch.cat([rows.triples[:, 1] for rows in splits.values()])
        is_declared = torch.cat([_get_declarations(rows) for rows in splits.values()])
        found |= {*relation[is_declared].unique().tolist()} - {*relation[~is_declared].unique().tolist()}
    return tuple(sorted(found))


def add_reverse_rows(
    rows: EdgeAttributes, undirected_relations: Sequence[int], options: EdgeOptions
) -> EdgeAttributes:
    """Return ``rows`` and the reverse of each undirected one, without the ``is_undirected`` values."""
    is_reversed = find_reversible(rows.triples, undirected_relations)
    if options.undirected is not False:
        is_reversed |= _get_declarations(rows) & (rows.triples[:, 0] != rows.triples[:, 2])
    rows = EdgeAttributes(
        rows.triples, {name: rows.values[name] for name in ATTRIBUTE_NAMES if name in rows.values}
    )
    if not is_reversed.any():
        return rows
    reverse = rows[is_reversed]
    return EdgeAttributes.concatenate([rows, EdgeAttributes(reverse.triples.flip(1), reverse.values)])


def drop_repeated_undirected_edges(
    splits: Sequence[Tensor], undirected_relations: Sequence[int], sizes: tuple[int, int], name: str
) -> list[Tensor]:
    """Keep each undirected edge in the first of ``splits`` that has it. ``sizes`` are the vocabularies'."""
    kept, dropped_count = [splits[0]], 0
    for triples in splits[1:]:
        is_repeated = find_reversible(triples, undirected_relations)
        if is_repeated.any():
            is_repeated &= AnswerIndex.build(torch.cat(kept), *sizes).contains(*triples.T)
        kept.append(triples[~is_repeated])
        dropped_count += int(is_repeated.sum()) // 2
    if dropped_count:
        log.warning(
            "%s: %s held-out undirected edges are also in an earlier split, and stay only there",
            name,
            f"{dropped_count:,}",
        )
    return kept


def _get_declarations(rows: EdgeAttributes) -> Tensor:
    return rows.values.get("is_undirected", torch.zeros(len(rows.triples))) > 0
