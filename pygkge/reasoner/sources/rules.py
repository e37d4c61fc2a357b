"""Mining of path rules, ``r(x, y) <= r1(x, a), r2(a, b), ...``, and their confidences on training edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pygkge.ops.cpu.jit import compile_kernel, map_in_threads
from pygkge.reasoner.sources.csr_arrays import CsrArrays, get_answers
from pygkge.reasoner.sources.walk import Trie, add_node, merge_paths, sample_paths

MINING_QUERIES = 80_000
MINING_BUDGET_DIVISOR = 5
"""Mining uses the path budget divided by this."""
MAX_BODIES = 2**19
"""The maximum number of rule bodies per edge type while mining."""
ENDPOINT_PSEUDOCOUNT, QUERY_PSEUDOCOUNT = 10, 3
"""Added to the denominators of the confidences, to discount rarely seen rules."""
NUM_COUNTS = 5
ENDPOINTS, HITS, QUERIES, PRECISION, SUPPORTING_QUERIES = range(NUM_COUNTS)


@dataclass(frozen=True)
class Rules:
    """A trie with one root per edge type. Each other node is its parent's rule with one more body edge."""

    key: np.ndarray
    """``parent * num_edge_types + edge_type``, or -1 for a root. Parents precede their children."""
    counts: np.ndarray
    """``[num_nodes, 5]``, over the sampled queries: the distinct endpoints reached, those that were answers,
    the queries, the sum of their precisions, and the queries with a hit."""
    num_edge_types: int

    @cached_property
    def confidences(self) -> np.ndarray:
        """``[num_nodes, 2]``: the fraction of endpoints that are answers, and the mean precision per query.

        A query's precision weights each endpoint by its random-walk probability.
        """
        counts = self.counts
        fractions = [
            counts[:, HITS] / (counts[:, ENDPOINTS] + ENDPOINT_PSEUDOCOUNT),
            counts[:, PRECISION] / (counts[:, QUERIES] + QUERY_PSEUDOCOUNT),
        ]
        return np.stack(fractions, 1) * (counts[:, SUPPORTING_QUERIES, None] >= 2)

    @cached_property
    def length(self) -> np.ndarray:
        """``[num_nodes]``: the number of edges in each rule's body."""
        return _compute_lengths(self.key, self.num_edge_types)

    @cached_property
    def max_confidences(self) -> np.ndarray:
        """``[num_edge_types, 2]``: the highest confidence, in percent, of a one-edge rule and of any rule."""
        confidence, num_edge_types = 100 * self.confidences[:, 0], self.num_edge_types
        direct = np.where(self.length == 1, confidence, 0)
        return np.stack(
            [
                _compute_subtree_max(self.key, num_edge_types, value)[:num_edge_types, 0]
                for value in (direct, confidence)
            ],
            1,
        )

    @cached_property
    def direct(self) -> dict[int, int]:
        """The node of each one-edge rule, by its key."""
        nodes = np.flatnonzero(self.length == 1)
        return dict(zip(self.key[nodes].tolist(), nodes.tolist(), strict=True))

    def implying(self, edge_type: int, min_confidence: float) -> np.ndarray:
        """Return the types of direct edge that imply ``edge_type`` with at least ``min_confidence``."""
        return (
            self.key[
                (self.key // self.num_edge_types == edge_type) & (self.confidences[:, 0] >= min_confidence)
            ]
            % self.num_edge_types
        )

    @cached_property
    def trie(self) -> Trie:
        """The rules as a hash trie, with each node's priority from the best confidence in its subtree."""
        priority = np.sqrt(_compute_subtree_max(self.key, self.num_edge_types, self.confidences.mean(1)))
        trie = Trie.create_empty(self.num_edge_types, priority)
        _insert_nodes(trie, self.key[self.num_edge_types :])
        return trie


def mine_rules(edges: CsrArrays, num_hops: int, budget: int, seed: int) -> Rules:
    """Sample paths from each edge type's training queries, and keep the rules with hits in at least two."""
    num_edge_types, budget = edges.num_edge_types, max(1, budget // MINING_BUDGET_DIVISOR)
    entity = edges.group_entity
    shuffled = np.random.default_rng(seed).permutation(len(entity))
    by_relation = shuffled[edges.group_relation[shuffled].argsort(kind="stable")]
    sizes = np.bincount(edges.group_relation, minlength=num_edge_types)
    starts = np.split(entity[by_relation], sizes.cumsum()[:-1])
    # Small relations keep all their queries; the others divide the rest equally.
    ordered = np.sort(sizes)
    max_queries = int(
        ((MINING_QUERIES - ordered.cumsum() + ordered) // np.arange(num_edge_types, 0, -1)).max()
    )

    def mine_edge_type(relation: int) -> tuple[np.ndarray, np.ndarray]:
        sample = starts[relation][: max(max_queries, 1)]
        capacity = min(MAX_BODIES, 1 + len(sample) * budget, 2 * num_edge_types**num_hops)
        trie = Trie.create_empty(1, np.ones((capacity, 2), np.float32))
        counts = _count_groundings(edges, trie, relation, sample, num_hops, budget)
        key = trie.key[: len(counts)]
        kept = (
            _compute_subtree_max(
                key, num_edge_types, (counts[:, SUPPORTING_QUERIES] >= 2).astype(np.float32)
            )[:, 0]
            > 0
        )
        kept |= key < num_edge_types  # A one-edge rule that never holds is negative evidence.
        kept[0] = False
        return kept.cumsum()[key[kept] // num_edge_types] * num_edge_types + key[
            kept
        ] % num_edge_types, counts[kept]

    keys, counts = [np.full(num_edge_types, -1)], [np.zeros((num_edge_types, NUM_COUNTS), np.float32)]
    offset = num_edge_types - 1
    for relation, (key, count) in enumerate(map_in_threads(mine_edge_type, range(num_edge_types))):
        keys.append(key + np.where(key < num_edge_types, relation, offset) * num_edge_types)
        counts.append(count)
        offset += len(key)
    return Rules(np.concatenate(keys), np.concatenate(counts), num_edge_types)


@compile_kernel
def _count_groundings(
    edges: CsrArrays, trie: Trie, relation: int, starts: np.ndarray, num_hops: int, budget: int
) -> np.ndarray:
    counts = np.zeros((len(trie.key), NUM_COUNTS), np.float32)
    body_scratch, entity_scratch = np.zeros(len(trie.key), np.int32), np.zeros(len(edges.group_ptr), np.int32)
    is_answer = np.zeros(len(edges.group_ptr), np.int8)
    for start in starts:
        for answer in get_answers(edges, start, relation):
            is_answer[answer] = 1
        paths = sample_paths(edges, trie, np.int64(0), start, num_hops, budget, np.bool_(True))
        reached = merge_paths(paths, body_scratch, entity_scratch)
        for i in range(len(reached.body)):
            body = reached.body[i]
            if trie.key[body] == relation:  # The target edge is not evidence for itself.
                continue
            hits, hit_probability, total_probability = 0, 0.0, 0.0
            for j in range(reached.ptr[i], reached.ptr[i + 1]):
                hits += is_answer[reached.end[j]]
                hit_probability += is_answer[reached.end[j]] * reached.probability[j]
                total_probability += reached.probability[j]
            counts[body, ENDPOINTS] += reached.ptr[i + 1] - reached.ptr[i]
            counts[body, HITS] += hits
            counts[body, QUERIES] += 1
            counts[body, PRECISION] += hit_probability / total_probability
            counts[body, SUPPORTING_QUERIES] += hits > 0
        for answer in get_answers(edges, start, relation):
            is_answer[answer] = 0
    return counts[: trie.size[0]]


@compile_kernel
def _compute_subtree_max(key: np.ndarray, num_edge_types: int, value: np.ndarray) -> np.ndarray:
    """Return ``[num_nodes, 2]``: the maximum ``value`` in each node's subtree, with and without the node."""
    best = np.zeros((len(key), 2), np.float32)
    for node in range(len(key) - 1, -1, -1):
        best[node, 0] = max(value[node], best[node, 1])
        if key[node] >= 0:
            best[key[node] // num_edge_types, 1] = max(best[key[node] // num_edge_types, 1], best[node, 0])
    return best


@compile_kernel
def _compute_lengths(key: np.ndarray, num_edge_types: int) -> np.ndarray:
    length = np.zeros(len(key), np.int8)
    for node in range(num_edge_types, len(key)):
        length[node] = length[key[node] // num_edge_types] + 1
    return length


@compile_kernel
def _insert_nodes(trie: Trie, keys: np.ndarray) -> None:
    for key in keys:
        add_node(trie.table, trie.key, trie.size, key)
