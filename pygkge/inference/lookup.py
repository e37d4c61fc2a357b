"""Lookups that need no reasoner: entity search, and the known facts of an entity."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from rapidfuzz import process
from rapidfuzz.distance import OSA
from torch import Tensor

from pygkge.data.graph import SPLITS, Graph
from pygkge.data.index import canonicalize_triples
from pygkge.inference.predict import check_top
from pygkge.inference.predictor import decode_triples

MIN_WORD_SIMILARITY = 0.7
"""The lowest normalized edit similarity at which a misspelt word is corrected."""
IRI_NAMESPACE = r"^[a-z][a-z0-9+.-]*://\S*[/#]([^/#]+)/?$"


def normalize_text(texts: pa.Array) -> pa.Array:
    """Lower-case each string, strip its accents, and replace underscores with spaces."""
    unaccented = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"\p{Mn}", "")
    return pc.utf8_trim_whitespace(pc.replace_substring(pc.utf8_lower(unaccented), "_", " "))


class EntitySearchIndex:
    """Substring search over the names and labels of a graph's entities."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        display_names = pa.array(graph.entities.shown(torch.arange(graph.num_entities)), pa.large_string())
        self.names = pc.replace_substring_regex(normalize_text(display_names), IRI_NAMESPACE, r"\1")
        self.labels = normalize_text(pa.array(graph.entities.labels, pa.large_string()))
        index = graph.known
        sources = torch.arange(graph.num_entities).repeat_interleave(index.degree)
        is_duplicate = (index.answers == sources) & (index.edge_relation >= graph.num_relations)
        # The index holds a self-loop, or an undirected edge, once in each direction.
        is_duplicate |= graph.is_undirected_inverse(index.edge_relation)
        self.fact_counts = sources[~is_duplicate].bincount(minlength=graph.num_entities).numpy()

    @cached_property
    def words(self) -> list[str]:
        """The distinct words of ``names``, most frequent first."""
        counts = pc.value_counts(pc.list_flatten(pc.utf8_split_whitespace(self.names)))
        order = pc.array_sort_indices(counts.field("counts"), "descending")
        return counts.field("values").take(order).to_pylist()

    def search(self, query: str, top: int) -> pd.DataFrame:
        """Find the ``top`` entities whose name or label contains every word of ``query``.

        Exact matches come first, then matches at the start of a word, then other matches in the name, then
        matches in the label. Ties are ordered by fact count. With no match, misspelt words are corrected.

        Returns:
            The columns ``entity`` and ``fact_count``, with ``entity_name`` and ``node_type`` if the graph
            has them.
        """
        check_top(top)
        (text,) = normalize_text(pa.array([query], pa.large_string())).to_pylist()
        ids = self._find_matches(text)
        if len(ids) == 0:
            ids = self._find_matches(" ".join(map(self._correct_spelling, text.split())))
        return self.create_table(torch.from_numpy(ids[:top]))

    def _find_matches(self, text: str) -> np.ndarray:
        in_name, in_label = (_contains_words(column, text.split()) for column in (self.names, self.labels))
        ids = np.flatnonzero(in_name | in_label)
        names, labels = self.names.take(ids), self.labels.take(ids)
        is_exact = pc.or_(pc.equal(names, text), pc.equal(labels, text))
        starts_word = pc.or_(pc.starts_with(names, text), pc.match_substring(names, f" {text}"))
        keys = self.fact_counts[ids], in_name[ids], np.asarray(starts_word), np.asarray(is_exact)
        return ids[np.lexsort([-key.astype(np.int64) for key in keys])]

    def _correct_spelling(self, word: str) -> str:
        nearest = process.extractOne(
            word, self.words, scorer=OSA.normalized_similarity, score_cutoff=MIN_WORD_SIMILARITY
        )
        return word if nearest is None else nearest[0]

    def create_table(self, ids: Tensor) -> pd.DataFrame:
        """The rows that ``search`` gives for these entity ids."""
        graph = self.graph
        table = pd.DataFrame({"entity": graph.entities.decode(ids)})
        if graph.entities.names:
            table["entity_name"] = graph.entities.shown(ids)
        if graph.node_types is not None and graph.node_type is not None:
            table["node_type"] = graph.node_types.decode(graph.node_type[ids])
        return table.assign(fact_count=self.fact_counts[ids.numpy()])


def _contains_words(texts: pa.Array, words: list[str]) -> np.ndarray:
    mask = np.ones(len(texts), bool)
    for word in set(words):
        mask &= np.asarray(pc.match_substring(texts, word))
    return mask


def get_incident_edges(graph: Graph, entity: int) -> Tensor:
    """The known facts of ``entity`` as ``[n, 3]`` rows (entity, edge type, neighbour), sorted by edge type.

    An incoming fact has the inverse edge type. A self-loop or an undirected edge has one row.
    """
    index = graph.known
    start, end = index.entity_ptr[entity : entity + 2].tolist()
    edge_type, neighbor = index.edge_relation[start:end], index.answers[start:end]
    edges = torch.stack([torch.full_like(neighbor, entity), edge_type, neighbor], 1)
    is_distinct = (neighbor != entity) | (edge_type < graph.num_relations)
    return edges[is_distinct & ~graph.is_undirected_inverse(edge_type)]


def create_fact_table(graph: Graph, entity: int, relations: Tensor, top: int | None) -> pd.DataFrame:
    """The facts of ``relations``, in any split, that have ``entity`` as head and then as tail.

    If there are more than ``top``, the largest (relation, direction) groups are truncated first.
    """
    edges = get_incident_edges(graph, entity)
    edges = edges[torch.isin(edges[:, 1] % graph.num_relations, relations)]
    if top is not None:
        check_top(top)
        edge_type = edges[:, 1].contiguous()
        rank_in_group = torch.arange(len(edges)) - torch.searchsorted(edge_type, edge_type)
        edges = edges[rank_in_group.argsort(stable=True)[:top].sort().values]
    return pd.DataFrame(decode_triples(graph, canonicalize_triples(edges, graph.num_relations)))


def create_relation_table(graph: Graph, entity: int | None = None) -> pd.DataFrame:
    """Count each relation's facts: in the whole graph, or with ``entity`` at either end.

    Returns:
        The columns ``relation``, ``relation_name`` if the graph has names, and ``fact_count``, largest first.
        With ``entity``, only relations that it has are listed.
    """
    if entity is None:
        facts = graph.drop_reverse_edges(torch.cat([graph.get_held_out_triples(name) for name in SPLITS]))
        counts = facts[:, 1].bincount(minlength=graph.num_relations)
    else:
        relation = get_incident_edges(graph, entity)[:, 1] % graph.num_relations
        counts = relation.bincount(minlength=graph.num_relations)
    counts, ids = counts.sort(descending=True, stable=True)
    names = {"relation_name": graph.relations.shown(ids)} if graph.relations.names else {}
    table = pd.DataFrame({"relation": graph.relations.decode(ids), **names, "fact_count": counts.numpy()})
    return table if entity is None else table[table["fact_count"] > 0]
