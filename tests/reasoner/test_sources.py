"""Each compiled evidence source against a pure Python reference."""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest
import torch

import pygkge
from pygkge.data.index import AnswerIndex, add_inverse_triples
from pygkge.reasoner.sources import paths, similarity, statistics
from pygkge.reasoner.sources.base import select_top_k
from pygkge.reasoner.sources.csr_arrays import CsrArrays
from pygkge.reasoner.sources.graph_evidence import GraphEvidence, RetrievalConfig
from pygkge.reasoner.sources.model import ScorerFeatures, ScorerSource
from pygkge.reasoner.sources.pairs import PSEUDOCOUNT
from pygkge.reasoner.sources.rules import ENDPOINTS, HITS, mine_rules
from pygkge.reasoner.sources.walk import Trie, sample_paths

QUERIES = np.array(list(product(range(14), range(4)))).T.copy()
ALL_CANDIDATES = np.tile(np.arange(14, dtype=np.int32), (56, 1))


@pytest.fixture
def facts():
    return (torch.randint(14, (45, 3)) % torch.tensor([14, 2, 14])).unique(dim=0)


def list_simple_paths(facts, start, num_hops):
    """Return (edge types, endpoint) of every path that visits no entity twice."""
    edges, frontier, actual = add_inverse_triples(facts, 2).tolist(), [((), (start,))], []
    for _ in range(num_hops):
        frontier = [
            ((*body, r), (*visited, t))
            for body, visited in frontier
            for h, r, t in edges
            if h == visited[-1] and t not in visited
        ]
        actual += [(body, visited[-1]) for body, visited in frontier]
    return actual


def decode_trie_node(key, node):
    """Return a trie node's root, followed by its edge types."""
    return (int(node),) if key[node] < 0 else (*decode_trie_node(key, key[node] // 4), int(key[node] % 4))


@pytest.mark.parametrize("budget", [100_000, 20])
def test_path_sampling_finds_all_simple_paths_or_fills_its_budget(facts, budget):
    trie = Trie.create_empty(1, np.ones((500, 2), np.float32))
    sampled = sample_paths(CsrArrays.from_index(AnswerIndex.build(facts, 14, 2)), trie, 0, 3, 3, budget, True)
    actual = Counter(
        (decode_trie_node(trie.key, body)[1:], end)
        for body, end in zip(sampled.body[1:], sampled.end[1:], strict=True)
    )
    expected = Counter(list_simple_paths(facts, 3, 3))
    assert actual == expected if budget > 20 else actual < expected and 20 < actual.total() <= 63


def test_rule_counts_match_a_reference_that_masks_the_target_edge(facts):
    answers = defaultdict(set)
    for h, r, t in add_inverse_triples(facts, 2).tolist():
        answers[h, r].add(t)
    endpoint_counts, hits, supporters = Counter(), Counter(), defaultdict(set)
    for (start, relation), true_answers in answers.items():
        for body, end in set(list_simple_paths(facts, start, 3)):
            if body != (relation,):
                endpoint_counts[relation, *body] += 1
                hits[relation, *body] += end in true_answers
                supporters[relation, *body] |= {start} if end in true_answers else set()
    rules = mine_rules(CsrArrays.from_index(AnswerIndex.build(facts, 14, 2)), 3, 100_000, 0)
    mined = {
        decode_trie_node(rules.key, node): tuple(row[[ENDPOINTS, HITS]])
        for node, row in enumerate(rules.counts)
    }
    assert len(mined) > 100
    assert mined.keys() >= {rule for rule, starts in supporters.items() if len(starts) >= 2}
    assert mined == {rule: (endpoint_counts[rule], hits[rule]) for rule in mined}


def build_evidence(facts, **config):
    """Add some reversed edges, so that one-edge rules exist, and a ring, so that the ids are unchanged."""
    ring = torch.tensor([[i, 0, (i + 1) % 14] for i in range(14)])
    facts = torch.cat([facts, facts[:12].flip(1), ring]).unique(dim=0)
    graph = pygkge.load_graph(facts, split=(0, 0))
    answers = defaultdict(set)
    for h, r, t in add_inverse_triples(graph.train, 2).tolist():
        answers[h, r].add(t)
    return (
        graph.train,
        answers,
        GraphEvidence(graph, RetrievalConfig(num_hops=3, budget=100_000, num_candidates=14, **config)),
    )


def collect_pairs(answers):
    pairs = defaultdict(set)
    for (entity, edge_type), ends in list(answers.items()):
        pairs[entity] |= {(edge_type, end) for end in ends}
    return pairs


@pytest.mark.parametrize("use_direct_edges", [True, False])
def test_path_features(facts, use_direct_edges):
    facts, answers, evidence = build_evidence(facts, use_direct_edges=use_direct_edges)
    rules, proposal = evidence.rules, evidence.paths.propose_candidates(*QUERIES, 14)
    confidence = {
        decode_trie_node(rules.key, node): 100 * row[0] for node, row in enumerate(rules.confidences)
    }
    reached = [set(list_simple_paths(facts, start, 3)) for start in range(14)]
    for (start, edge_type), proposed, features in zip(
        QUERIES.T, proposal.proposed, proposal.compute_features(ALL_CANDIDATES), strict=True
    ):
        by_end = defaultdict(lambda: [[], [], []])
        for body, end in reached[start]:
            if confidence.get((edge_type, *body), 0) > 0 and (use_direct_edges or len(body) > 1):
                by_end[end][len(body) - 1].append(confidence[edge_type, *body])
        assert sorted(proposed[proposed >= 0]) == sorted(by_end.keys() - answers[start, edge_type])
        for end, row in enumerate(features):
            actual = row[: 3 * paths.FEATURES_PER_LENGTH].reshape(3, -1)[
                :, [paths.BEST, paths.SUM, paths.COUNT]
            ]
            np.testing.assert_allclose(
                actual, [[max(c, default=0), sum(c), len(c)] for c in by_end[end]], rtol=1e-4
            )
            direct_edge_count = sum(end in answers[start, other] for other in range(4) if other != edge_type)
            assert row[paths.DIRECT_EDGES] == 3 * direct_edge_count * use_direct_edges


def test_similarity_weights_solve_the_dense_ridge_regression(facts):
    _, answers, evidence = build_evidence(facts)
    entity_pairs, similarity_index = collect_pairs(answers), evidence.similarity_index
    pair_frequency = Counter(pair for pairs in entity_pairs.values() for pair in pairs)
    x = np.array(
        [
            [(p in entity_pairs[e]) * (2.25 * (n + 5) ** -0.3) ** 0.5 for p, n in pair_frequency.items()]
            for e in range(14)
        ]
    )
    gram = x @ x.T
    for entity in range(14):
        positions = [
            i
            for i in range(similarity_index.ptr[entity], similarity_index.ptr[entity + 1])
            if similarity_index.other[i] >= 0
        ]
        others = similarity_index.other[positions]
        assert set(others) == set(np.flatnonzero(gram[entity])) - {entity}
        ridge = gram[np.ix_(others, others)] + similarity.RIDGE * np.eye(len(others))
        np.testing.assert_allclose(
            similarity_index.weight[positions], np.linalg.solve(ridge, gram[others, entity]), atol=1e-4
        )


def test_knn_pair_and_statistics_features(facts):
    _, answers, evidence = build_evidence(facts)
    similarity_index = evidence.similarity_index
    entity_pairs = collect_pairs(answers)
    weight = np.zeros((14, 15))
    weight[np.arange(14).repeat(np.diff(similarity_index.ptr)), similarity_index.other] = (
        similarity_index.weight
    )
    knn_features, pair_features, statistics_features = (
        source.propose_candidates(*QUERIES, 14).compute_features(ALL_CANDIDATES)
        for source in evidence.sources[1:]
    )
    for q, (start, edge_type) in enumerate(QUERIES.T):
        for end in set(range(14)) - answers[start, edge_type]:
            inverse_answers, known = list(answers[end, (edge_type + 2) % 4]), list(answers[start, edge_type])
            expected = [
                weight[start, inverse_answers].sum(),
                weight[known, end].sum(),
                weight[end, known].sum(),
            ]
            np.testing.assert_allclose(knn_features[q, end, [1, 5, 7]] / 100, expected, atol=1e-5)
            voters = [
                [e for e in range(14) if e != start and p in entity_pairs[e] and answers[e, edge_type]]
                for p in entity_pairs[start]
            ]
            confidences = [
                sum(e in inverse_answers for e in group) / (len(group) + PSEUDOCOUNT) for group in voters
            ]
            assert pair_features[q, end, 1] / 100 == pytest.approx(sum(np.square(confidences)), abs=1e-5)
            assert list(statistics_features[q, end, [statistics.KNOWN, statistics.DEGREE]]) == [
                len(inverse_answers),
                len(entity_pairs[end]),
            ]


def test_scorer_features(facts):
    _, answers, evidence = build_evidence(facts)
    scores, embeddings = torch.randn(56, 14), torch.nn.functional.normalize(torch.randn(14, 4)).numpy()

    def scorer(entity, relation):
        return scores[entity * 4 + relation]

    scorer.device = scores.device
    source = ScorerFeatures(
        ScorerSource(scorer, embeddings), evidence.index, evidence.edges, *torch.tensor(QUERIES)
    )
    proposal = source.propose_candidates(*QUERIES, 3)
    features = proposal.compute_features(ALL_CANDIDATES)
    features = np.sign(features) * np.log1p(np.abs(features))
    for q, (start, edge_type) in enumerate(QUERIES.T):
        known = list(answers[start, edge_type])
        unknown = [end for end in range(14) if end not in known]
        assert list(proposal.proposed[q]) == sorted(unknown, key=lambda end: -scores[q, end])[:3]
        np.testing.assert_allclose(3 * features[q, unknown, 0], scores[q, unknown].log_softmax(0), atol=1e-4)
        max_cosine = (embeddings @ embeddings[known].T).max(1, initial=0)
        np.testing.assert_allclose(features[q, :, 5] / 3, max_cosine, atol=1e-4)


@pytest.mark.parametrize("num_candidates", [1, 7, 80])
def test_select_top_k_matches_a_sort(num_candidates):
    score, out = torch.randn(50).numpy(), np.full(num_candidates, -1, np.int32)
    expected = [i for i in np.argsort(-score) if score[i] > 0][:num_candidates]
    select_top_k(score, np.tile(np.arange(50, dtype=np.int32), 2), out)
    assert list(out[out >= 0]) == expected and not score.any()
