"""Detects redundant relations (symmetric, inverse, duplicate or implied), which leak held-out triples.

A *probe* is a sampled triple. Its *parallel edges* are the triples between the same two entities, in the same
or the reverse direction.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pygkge.ops.csr import counts_to_ptr, expand_ranges, find_sorted, sorted_unique

MIN_OVERLAP = 0.8
MIN_TRIPLES = 5
MIN_PARTITION_OVERLAP = 0.1
"""A relation may be partitioned among others that each repeat at least this fraction of it."""
_MAX_PROBES = 2_000
_MAX_PARALLEL_EDGES_PER_RELATION = 64_000
_PARALLEL_EDGES_PER_CHUNK = 1_000_000


class RelationRedundancy(NamedTuple):
    """A relation whose triples are repeated by the relation ``other``."""

    relation: int
    other: int
    redundancy_type: str
    """Two-way: ``symmetric``, ``inverse`` or ``duplicate``. One-way: ``implies`` or ``implies inverse``;
    ``divided`` or ``divided inverse`` if ``other`` is one of several that ``relation`` implies together."""
    overlap: float
    """The fraction of ``relation``'s triples that ``other`` repeats; if two-way, the smaller of both."""

    @property
    def is_two_way(self) -> bool:
        """Whether each of the two relations implies the other."""
        return self.redundancy_type in ("symmetric", "inverse", "duplicate")


def find_redundant_relations(
    triples: Tensor, num_entities: int, num_relations: int
) -> list[RelationRedundancy]:
    """Return the redundancies in ``[n, 3]`` triples, two-way first. A large relation is evenly sampled."""
    head, relation, tail = triples[triples[:, 0] != triples[:, 2]].unbind(1)
    num_pairs, pair = num_entities**2, head * num_entities + tail
    pair_codes = sorted_unique(pair * num_relations + relation)
    relation_codes = sorted_unique(relation * num_pairs + pair)
    relation_size = (relation_codes // num_pairs).bincount(minlength=num_relations)
    probe_relation, position = expand_ranges(counts_to_ptr(relation_size)[:-1], relation_size, _MAX_PROBES)
    probe = relation_codes[position] % num_pairs
    reversed_probe = probe % num_entities * num_entities + probe // num_entities
    density = relation_size.double() / num_pairs

    redundancies: list[RelationRedundancy] = []
    for redundancy_type, pairs in (("inverse", reversed_probe), ("duplicate", probe)):
        overlaps: dict[tuple[int, int], float] = {}
        for chunk in _iterate_parallel_edges(pair_codes, pairs, probe_relation, num_relations):
            overlaps |= _compute_overlaps(*chunk, density, skip_same_relation=redundancy_type == "duplicate")
        redundancies += _classify_overlaps(overlaps, redundancy_type, density.tolist())
    return sorted(redundancies, key=lambda redundancy: not redundancy.is_two_way)


def group_relations(redundancies: list[RelationRedundancy], num_relations: int) -> Tensor:
    """Return ``[num_relations]`` ids of the connected components that ``redundancies`` form."""
    parent = list(range(num_relations))

    def find_root(relation: int) -> int:
        while parent[relation] != relation:
            parent[relation] = parent[parent[relation]]
            relation = parent[relation]
        return relation

    for redundancy in redundancies:
        parent[find_root(redundancy.other)] = find_root(redundancy.relation)
    return torch.tensor([find_root(relation) for relation in range(num_relations)], dtype=torch.long)


def _iterate_parallel_edges(
    pair_codes: Tensor, pairs: Tensor, relation: Tensor, num_relations: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield, in chunks of relations: each probe's relation, and each parallel edge's probe and relation."""
    sorted_codes, order = (pairs * num_relations).sort()  # Sorted queries search several times faster.
    start, end = (
        torch.empty_like(order).scatter_(0, order, torch.searchsorted(pair_codes, sorted_codes + offset))
        for offset in (0, num_relations)
    )
    count = end - start
    # Where pairs have many relations, fewer probes keep the work for each relation bounded.
    edge_count = count.new_zeros(num_relations).index_add_(0, relation, count)
    stride = edge_count // _MAX_PARALLEL_EDGES_PER_RELATION + 1
    index_in_relation = torch.arange(len(relation)) - torch.searchsorted(relation, relation)
    is_sampled = index_in_relation % stride[relation] == 0
    chunk = ((edge_count // stride).cumsum(0) // _PARALLEL_EDGES_PER_CHUNK)[relation[is_sampled]]
    for probes in is_sampled.nonzero()[:, 0].split(chunk.bincount(minlength=1).tolist()):
        probe, position = expand_ranges(start[probes], count[probes])
        yield relation[probes], probe, pair_codes[position] % num_relations


def _compute_overlaps(
    relation: Tensor, probe: Tensor, other: Tensor, density: Tensor, skip_same_relation: bool
) -> dict[tuple[int, int], float]:
    """Return the overlap of each (relation, other) where ``other`` is implied, alone or in a partition."""
    num_relations = len(density)
    probe_count, codes = relation.bincount(minlength=num_relations), relation[probe] * num_relations + other
    sorted_codes = codes.clone()
    sorted_codes.numpy().sort()
    code, hit_count = sorted_codes.unique_consecutive(return_counts=True)
    a, b = code // num_relations, code % num_relations
    overlap = hit_count.double() / probe_count[a]
    has_support = (hit_count >= MIN_TRIPLES) & ~((a == b) & skip_same_relation)
    is_implied = has_support & (overlap >= MIN_OVERLAP)
    is_partition = (
        has_support & ~is_implied & (overlap >= MIN_PARTITION_OVERLAP) & (overlap >= 2 * density[b])
    )
    # Overlaps that sum to more than 2 indicate pairs with many relations, not a partition.
    is_partition &= overlap.new_zeros(num_relations).index_add_(0, a, overlap * is_partition)[a] <= 2
    covered = probe[find_sorted(code[is_partition], codes)[1]].unique_consecutive()
    is_partition &= relation[covered].bincount(minlength=num_relations)[a] >= MIN_OVERLAP * probe_count[a]
    mask = is_implied | is_partition
    relation_pairs = zip(a[mask].tolist(), b[mask].tolist(), strict=True)
    return dict(zip(relation_pairs, overlap[mask].tolist(), strict=True))


def _classify_overlaps(
    overlaps: dict[tuple[int, int], float], redundancy_type: str, density: list[float]
) -> Iterator[RelationRedundancy]:
    direction = " inverse" if redundancy_type == "inverse" else ""
    for (a, b), overlap in overlaps.items():
        reverse_overlap = overlaps.get((b, a), 0)
        if reverse_overlap >= MIN_OVERLAP:
            if overlap >= MIN_OVERLAP and a <= b:
                yield RelationRedundancy(
                    a, b, "symmetric" if a == b else redundancy_type, min(overlap, reverse_overlap)
                )
        elif overlap >= 2 * density[b]:  # A relation that holds for most pairs is implied by chance.
            yield RelationRedundancy(
                a, b, ("implies" if overlap >= MIN_OVERLAP else "divided") + direction, overlap
            )
