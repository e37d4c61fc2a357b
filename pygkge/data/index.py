"""The answer index, which maps each (entity, relation) query to its answers, and triple helpers."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pygkge.errors import PygkgeError
from pygkge.ops.csr import counts_to_ptr, expand_ranges, find_sorted, sorted_unique


def invert_relation(relation: Tensor, num_relations: int) -> Tensor:
    """Map ``r`` to ``r + num_relations``, and back."""
    return (relation + num_relations) % (2 * num_relations)


def is_inverse(relation: Tensor, num_relations: int) -> Tensor:
    """Return a mask of the ids in ``relation`` that are inverse edge types."""
    return relation >= num_relations


def invert_triples(triples: Tensor, num_relations: int) -> Tensor:
    """Return ``(t, inverse of r, h)`` for each of the ``[n, 3]`` triples ``(h, r, t)``."""
    head, relation, tail = triples.unbind(1)
    return torch.stack([tail, invert_relation(relation, num_relations), head], 1)


def add_inverse_triples(triples: Tensor, num_relations: int) -> Tensor:
    """Return the ``[n, 3]`` triples followed by their inverses, ``[2 * n, 3]``."""
    return torch.cat([triples, invert_triples(triples, num_relations)])


def canonicalize_triples(triples: Tensor, num_relations: int) -> Tensor:
    """Return the ``[n, 3]`` triples with each one of an inverse edge type inverted."""
    return invert_triples(triples, num_relations).where(is_inverse(triples[:, 1:2], num_relations), triples)


def compute_degrees(triples: Tensor, num_entities: int) -> Tensor:
    """Return each entity's in-degree plus out-degree in the ``[n, 3]`` triples, ``[num_entities]``."""
    return triples[:, ::2].flatten().bincount(minlength=num_entities)


def encode_unordered_pairs(head: Tensor, tail: Tensor, num_entities: int) -> Tensor:
    """Return one integer for each entity pair, symmetric in ``head`` and ``tail``."""
    return head.minimum(tail) * num_entities + head.maximum(tail)


@dataclass(frozen=True, eq=False)
class AnswerIndex:
    """Distinct triples and their inverses, sorted by (entity, relation, answer).

    Indexed by query, it gives training labels and ranking filters; by entity, it is the CSR adjacency.
    """

    num_entities: int
    num_relations: int
    """The number of relations, without inverses."""
    keys: Tensor
    """``entity * 2 * num_relations + relation`` of each query that has an answer, ascending."""
    ptr: Tensor
    """The answers of query ``i`` are ``answers[ptr[i] : ptr[i + 1]]``."""
    answers: Tensor

    @classmethod
    def build(cls, triples: Tensor, num_entities: int, num_relations: int) -> AnswerIndex:
        """Index the ``[n, 3]`` triples and their inverses."""
        if 2 * num_relations * num_entities**2 >= 2**63:
            raise PygkgeError(
                f"{num_entities:,} entities with {num_relations:,} relations are too many to index"
            )
        head, relation, tail = add_inverse_triples(triples, num_relations).unbind(1)
        codes = sorted_unique((head * (2 * num_relations) + relation) * num_entities + tail)
        keys, counts = (codes // num_entities).unique_consecutive(return_counts=True)
        return cls(num_entities, num_relations, keys, counts_to_ptr(counts), codes % num_entities)

    def to(self, device: torch.device | str) -> AnswerIndex:
        """Return the index on ``device``, or ``self`` if it is already there."""
        keys = self.keys.to(device)
        if keys is self.keys:
            return self
        return replace(self, keys=keys, ptr=self.ptr.to(device), answers=self.answers.to(device))

    def encode_queries(self, entity: Tensor, relation: Tensor) -> Tensor:
        """Return the integer key of each (entity, relation) query. The arguments broadcast."""
        return entity * (2 * self.num_relations) + relation

    def encode_triples(self, entity: Tensor, relation: Tensor, answer: Tensor) -> Tensor:
        """Return one integer for each triple, ascending in the index's order."""
        return self.encode_queries(entity, relation) * self.num_entities + answer

    def decode_keys(self, key: Tensor) -> tuple[Tensor, Tensor]:
        """Return the entity and the relation of each query key."""
        return key // (2 * self.num_relations), key % (2 * self.num_relations)

    @cached_property
    def query_ptr(self) -> Tensor:
        """The queries of entity ``e`` are ``keys[query_ptr[e] : query_ptr[e + 1]]``."""
        return counts_to_ptr(self.decode_keys(self.keys)[0].bincount(minlength=self.num_entities))

    @cached_property
    def entity_ptr(self) -> Tensor:
        """The neighbours of entity ``e`` are ``answers[entity_ptr[e] : entity_ptr[e + 1]]``."""
        return self.ptr[self.query_ptr]

    @cached_property
    def degree(self) -> Tensor:
        """The number of edges of each entity, with inverses, ``[num_entities]``."""
        return self.entity_ptr.diff()

    @cached_property
    def edge_relation(self) -> Tensor:
        """The edge type of each of ``answers``."""
        return self.decode_keys(self.keys)[1].repeat_interleave(self.ptr.diff())

    def to_edges(self) -> tuple[Tensor, Tensor]:
        """Return new tensors ``edge_index`` ``[2, edges]`` and ``edge_type`` ``[edges]``, with inverses."""
        return torch.stack([torch.repeat_interleave(self.degree), self.answers]), self.edge_relation.clone()

    def get_ranges(self, entity: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the start index in ``answers`` and the answer count of each query."""
        position, is_found = find_sorted(self.keys, self.encode_queries(entity, relation))
        start = self.ptr[position]
        return start, self.ptr[position + is_found] - start

    def lookup(self, entity: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Return all answers of a batch of queries, as ``(index in the batch, answer)`` tensors."""
        row, position = expand_ranges(*self.get_ranges(entity, relation))
        return row, self.answers[position]

    @cached_property
    def _codes(self) -> Tensor:
        return self.keys.repeat_interleave(self.ptr.diff()) * self.num_entities + self.answers

    def contains(self, entity: Tensor, relation: Tensor, answer: Tensor) -> Tensor:
        """Return a mask of the triples that are in the index. The arguments broadcast."""
        return find_sorted(self._codes, self.encode_triples(entity, relation, answer))[1]
