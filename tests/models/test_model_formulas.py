"""Each model's scores and gradients against a reference implementation of its formula."""

import pytest
import torch
from model_helpers import (
    DIRECT_EDGE_SETTINGS,
    create_perturbed_model,
    create_small_graph,
    get_edges,
)
from torch.nn import functional as F

from pygkge.evaluation.scorers import ModelScorer

AGGREGATION_SETTINGS = [
    {"aggregation": aggregation, "neighbor_relations": relations}
    for aggregation in ("pooling", "convolution")
    for relations in (False, True)
]


@pytest.fixture(scope="module")
def graph():
    return create_small_graph()


def get_embeddings(model, h, r, t):
    return model.node_emb.weight[h], model.rel_emb.weight[r], model.node_emb.weight[t]


def score_trilinear(model, graph, *triple):
    h, r, t = get_embeddings(model, *triple)
    complex_channels = {"DistMult": 0, "Analogy": 8, "ComplEx": 16}[type(model).__name__]
    (a, b), (c, d), (e, f) = (x[:complex_channels].view(-1, 2).T for x in (h, r, t))
    return (a * c * e + a * d * f + b * c * f - b * d * e).sum() + (h * r * t)[complex_channels:].sum()


def score_transe(model, graph, *triple):
    h, r, t = get_embeddings(model, *triple)
    return -(h + r - t).norm()


def score_conve(model, graph, h, r, t):
    head, relation, tail = get_embeddings(model, h, r, t)
    return model.decoder(head[None], relation[None])[0] @ tail + get_bias(model, h, r, t)


def get_bias(model, h, r, t):
    has_self_loop_term = model.self_loop_logit is not None and h == t
    return model.node_bias.weight[t, 0] + (10 * model.self_loop_logit[r] if has_self_loop_term else 0)


def score_rgcn(model, graph, h, r, t):
    def encode(entity):
        own, edges = model.node_emb.weight[entity], get_edges(graph, entity)
        messages = [
            model.node_emb.weight[n]
            @ torch.block_diag(*model.conv.weight[edge_type])
            / [k for k, _ in edges].count(edge_type)
            for edge_type, n in edges
        ]
        return own + own @ model.conv.root + model.conv.bias + sum(messages)

    return (encode(h) * model.rel_emb.weight[r] * encode(t)).sum()


def step_memory(core, memory, x):
    query, key, value = (
        part.view(len(memory) + 1, core.heads, -1).transpose(0, 1)
        for part in core.qkv(torch.cat([memory, x[None]])).chunk(3, 1)
    )
    attended = F.scaled_dot_product_attention(query[:, :-1], key, value).transpose(0, 1).flatten(1)
    first = core.attention_norm(memory + attended)
    second = core.mlp_norm(first + core.mlp(first))
    if not core.gate_size:
        return second
    input_logit, forget_logit = (core.input_gates(x) + core.memory_gates(memory.tanh())).chunk(2, 1)
    return input_logit.sigmoid() * second.tanh() + (forget_logit + 1).sigmoid() * memory


def score_rmcnn(model, graph, *triple):
    steps = list(model.input(torch.stack(get_embeddings(model, *triple)) + model.position.weight))
    if model.memory is not None:
        memory = model.memory.create_initial_memory(steps[0])
        for i, x in enumerate(steps):
            memory = step_memory(model.memory, memory, x)
            steps[i] = memory.flatten()
    image = torch.stack(steps, 1).view(1, 1, model.decoder.height, -1)
    return model.decoder.output(model.decoder.conv(image).relu().flatten())[0]


def score_neighbor_conve(model, graph, h, r, t):
    head, relation, tail = get_embeddings(model, h, r, t)
    edges = [
        (edge_type, n)
        for edge_type, n in get_edges(graph, h)
        if edge_type != r or model.edge_masker.mode != "answers"
    ]
    neighbors = torch.stack(
        [model.node_emb.weight[n] + model.neighbor_relations * model.rel_emb.weight[k] for k, n in edges]
    )
    weight = torch.ones(len(edges)) / len(edges)
    attention, fuse, copy, links = (getattr(model, x, None) for x in ("attention", "fuse", "copy", "links"))
    if attention is not None:
        queries, keys = model.attention.weight.chunk(2, 1)
        weight = (keys[[edge_type for edge_type, _ in edges]] @ queries[r] / queries.size(1) ** 0.5).softmax(
            0
        )

    def decode(x, decoder=model.decoder):
        return decoder(x, relation.expand_as(x))

    pooled = weight @ neighbors
    if fuse is None:
        terms = decode(pooled[None] if model.convolve is None else neighbors, model.neighbor_decoder)
        query = model.mixing[1] * (terms[0] if model.convolve is None else weight @ terms)
        if not model.neighbor_only:
            query = query + model.mixing[0] * decode(head[None])[0]
    else:
        fused = model.fuse.gate[r] * (model.fuse.weight @ pooled)
        query = decode((model.mixing[0] * head + model.mixing[1] * fused)[None])[0]
    if copy is not None:
        query = model.tower_weight * query + model.copy.weight[r] * pooled
    score = query @ tail + get_bias(model, h, r, t)
    if links is not None:
        queries, keys = model.links.weight.chunk(2, 1)
        links = sum(queries[r] @ keys[k] for k, n in get_edges(graph, h) if n == t != h and k != r)
        score = score + links * (3 if model.link_share else 1) * model.link_weight
    return score


FORMULAS = [
    *((name, score_trilinear, {}) for name in ("distmult", "complex", "analogy")),
    ("transe", score_transe, {}),
    ("conve", score_conve, {}),
    ("conve", score_conve, {"self_loop_bias": True}),
    ("conve-neighbor", score_neighbor_conve, {"self_loop_bias": True}),
    ("conve-fusion", score_neighbor_conve, {"self_loop_bias": True, "neighbor_links": True}),
    ("rgcn", score_rgcn, {}),
    ("rmcnn", score_rmcnn, {}),
    ("rmcnn", score_rmcnn, {"guided": True}),
    ("rmcnn", score_rmcnn, {"memory": False}),
    ("rmcnn", score_rmcnn, {"dimension_conversion": False}),
    ("rmcnn", score_rmcnn, {"memory_slots": 3, "gates": "slot", "mlp_layers": 3}),
    ("rmcnn", score_rmcnn, {"gates": "none"}),
    *(("conve-neighbor", score_neighbor_conve, row) for row in AGGREGATION_SETTINGS),
    ("conve-neighbor", score_neighbor_conve, {"neighbor_only": True}),
    ("conve-neighbor", score_neighbor_conve, {"neighbor_only": True, "aggregation": "convolution"}),
    (
        "conve-fusion",
        score_neighbor_conve,
        {"hide": "pair", "neighbor_attention": True, "neighbor_copy": True},
    ),
    ("conve-fusion", score_neighbor_conve, {"neighbor_links": True, "aggregation": "fusion"}),
    ("conve-fusion", score_neighbor_conve, DIRECT_EDGE_SETTINGS | {"tower_weight": 0.2, "link_weight": 2}),
]


@pytest.mark.parametrize(("name", "score_reference", "settings"), FORMULAS)
def test_scores_and_gradients_match_the_reference(graph, name, score_reference, settings):
    model = create_perturbed_model(graph, name, **settings)
    triples = torch.cartesian_prod(
        torch.tensor([0, 5]), torch.tensor([1, 4]), torch.arange(graph.num_entities)
    )
    expected = torch.stack([score_reference(model, graph, *triple) for triple in triples.tolist()])
    tolerances = {"rtol": 1e-3, "atol": 1e-4}
    rows = ModelScorer(model)(*triples[:: graph.num_entities, :2].T)
    torch.testing.assert_close(rows.flatten(), expected, **tolerances)
    direct = model(*triples.T)
    torch.testing.assert_close(direct, expected, **tolerances)
    torch.testing.assert_close(ModelScorer(model).score_triples(triples), expected, **tolerances)
    actual_gradients, expected_gradients = (
        torch.autograd.grad(x.square().mean(), list(model.parameters()), allow_unused=True)
        for x in (direct, expected)
    )
    for actual_gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        if expected_gradient is not None:
            torch.testing.assert_close(actual_gradient.to_dense(), expected_gradient, **tolerances)


@pytest.mark.parametrize("name", ["distmult", "complex", "analogy"])
def test_relation_scores_equal_triple_scores(graph, name):
    model = create_perturbed_model(graph, name)
    expected = model(torch.full((6,), 2), torch.arange(6), torch.full((6,), 7))
    torch.testing.assert_close(model.score_relations(torch.tensor([2]), torch.tensor([7]))[0], expected)


def test_complex_n3_is_the_cubed_modulus(graph):
    x, model = (
        torch.randn(3, 16, dtype=torch.double, requires_grad=True),
        create_perturbed_model(graph, "complex"),
    )
    torch.testing.assert_close(model.compute_n3_penalty(x), x.view(3, 8, 2).norm(dim=2).pow(3).sum(1))
    assert torch.autograd.gradcheck(model.compute_n3_penalty, x)
