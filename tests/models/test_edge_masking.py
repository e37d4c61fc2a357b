"""Target-edge masking, and leakage of held-out triples through a neighbour graph."""

from dataclasses import replace

import pytest
import torch
from helpers import iterate_batches
from model_helpers import (
    DIRECT_EDGE_SETTINGS,
    SMALL_SETTINGS,
    create_perturbed_model,
    create_small_graph,
    get_edges,
)

import pygkge
from pygkge.config.resolve import resolve_config
from pygkge.models import Batch
from pygkge.models.neighbor_graph import create_neighbor_triples
from pygkge.training.batches import Batches


@pytest.fixture(scope="module")
def graph():
    return create_small_graph()


@pytest.mark.parametrize(
    ("name", "settings", "visible"),
    [
        ("conve-neighbor", {"hide": "answers"}, {"linked"}),
        ("conve-neighbor", {"hide": "target"}, {"sibling", "linked"}),
        ("conve-neighbor", {"hide": "pair"}, {"sibling"}),
        ("conve-fusion", DIRECT_EDGE_SETTINGS, {"sibling"}),
        ("rgcn", {}, {"sibling", "linked"}),
    ],
)
def test_target_edges_are_masked_in_training(name, settings, visible):
    triples = [("h", "r", "target"), ("h", "r", "sibling"), ("h", "r", "linked"), ("h", "s", "linked")]
    graph = pygkge.load_graph(triples, split=(0, 0))
    model, ids = create_perturbed_model(graph, name, **settings), graph.entities.encode
    batch = Batch(ids(["h"]), graph.relations.encode(["r"]), torch.tensor([0, 0]), ids(["target", "linked"]))
    model.training_inputs(batch, ids(["h"]))[0].sum().backward()
    used = model.node_emb.weight.grad.to_dense().any(1).nonzero()[:, 0]
    assert set(graph.entities.decode(used)) == {"h", *visible}


def test_a_neighbor_graph_is_used_saved_and_cleared_of_held_out_pairs(demo, tmp_path):
    edges = torch.cat([demo.edge_index[:, :500], demo.test[:, [0, 2]].T], 1)
    run = pygkge.train(
        demo, "conve-neighbor", neighbor_graph=edges, epochs=1, out=tmp_path / "run", **SMALL_SETTINGS
    )
    trained = {frozenset(pair) for pair in demo.edge_index.T.tolist()}
    kept = pygkge.load(tmp_path / "run").model.edge_masker.neighbor_sampler.graph
    pairs = torch.stack([torch.repeat_interleave(kept.degree), kept.answers], 1).tolist()
    assert 500 <= len(pairs) < len(demo.train)
    assert all(frozenset(pair) in trained for pair in pairs)
    with pytest.raises(pygkge.PygkgeError, match="takes no neighbour graph"):
        pygkge.train(run.graph, "conve", neighbor_graph=edges)


def test_an_independent_neighbor_graph_is_kept_whole_or_rejected(demo, caplog):
    def create_edges(*parts):
        return torch.cat([torch.randint(demo.num_entities, (3000, 2)), *(p[:, ::2] for p in parts)]).T

    edge_index = create_edges(demo.test[:50])
    assert create_neighbor_triples(edge_index, demo)[:, ::2].T.equal(edge_index)
    assert "link held-out pairs" in caplog.text
    with pytest.raises(pygkge.PygkgeError, match="nearly every test triple"):
        create_neighbor_triples(create_edges(demo.train, demo.test), demo)


@pytest.mark.parametrize("name", ["conve-neighbor", "conve-fusion", "rgcn"])
def test_test_triples_change_no_weight_of_a_model_that_reads_the_graph(demo, name):
    runs = [
        pygkge.train(graph, name, epochs=1, **SMALL_SETTINGS)
        for graph in (demo, replace(demo, test=demo.test[:3]))
    ]
    torch.testing.assert_close(*(run.model.state_dict() for run in runs), rtol=0, atol=0)
    assert (runs[0].score(demo.decode(demo.test)) == runs[1].score(demo.decode(demo.test))).all()


@pytest.mark.parametrize(
    ("hide", "expected"), [("target", ["other", "t", "t"]), ("mirror", ["other", "t"]), ("pair", ["other"])]
)
def test_direct_edge_bias_excludes_the_target_edge(hide, expected):
    triples = [("h", "r", "t"), ("h", "r", "h"), ("h", "s", "t"), ("t", "r", "h"), ("other", "s", "h")]
    graph = pygkge.load_graph(triples, split=(0, 0))
    model, ids = (
        create_perturbed_model(graph, "conve-fusion", hide=hide, neighbor_links=True),
        graph.entities.encode,
    )
    batch = Batch(ids(["h"]), graph.relations.encode(["r"]), torch.tensor([0, 0]), ids(["t", "h"]))
    assert (
        sorted(
            graph.entities.decode(model.compute_direct_edge_bias(batch.head, batch.relation, batch).column)
        )
        == expected
    )


def test_a_target_self_loop_is_masked_in_both_directions():
    graph = pygkge.load_graph([("a", "r", "a"), ("a", "s", "b")], split=(0, 0))
    zero = torch.tensor([0])
    edges = create_perturbed_model(graph, "conve-neighbor", hide="target").sample_edges(
        zero, zero, Batch(*[zero] * 4)
    )
    assert graph.entities.decode(edges.neighbor) == ["b"]


def test_the_masking_mode_matches_the_split():
    pairs = [(f"{i}", f"{(7 * i + j) % 101}") for i in range(101) for j in (1, 2, 3)]
    symmetric = [(a, "near", b) for a, b in pairs] + [(b, "near", a) for a, b in pairs]
    implied = [(a, "knows", b) for a, b in pairs[::4]] + [(a, "knows", f"x{b}") for a, b in pairs[::2]]
    full_graph = pygkge.load_graph(symmetric, split=(0, 0))
    random_split = replace(full_graph, train=full_graph.train[30:], valid=full_graph.train[:30])
    graphs = [random_split, pygkge.load_graph(symmetric + implied), pygkge.load_graph(symmetric)]
    modes = [resolve_config(graph, {"model": "conve-fusion"}).hide for graph in graphs]
    assert modes == ["target", "mirror", "pair"]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("hide", ["answers", "target", "mirror", "pair"])
def test_edges_are_masked_before_sampling(graph, hide, training):
    masker, relation_count = (
        create_perturbed_model(graph, "conve-neighbor", hide=hide).edge_masker,
        graph.num_relations,
    )
    batch = next(iterate_batches(Batches(graph.adjacency, 999, 2)))

    def is_masked(row, edge_type, neighbor_id):
        head, query_relation = batch.head[row], batch.relation[row]
        is_same_family = (
            hide == "mirror"
            and graph.relation_family[edge_type % relation_count]
            == graph.relation_family[query_relation % relation_count]
        )
        leaks = edge_type == query_relation or neighbor_id == head or is_same_family or hide == "pair"
        is_target = training and neighbor_id in batch.tail[batch.row == row]
        return (hide == "answers" and edge_type == query_relation) or (is_target and leaks)

    edges = masker.sample_neighbors(batch.head, batch.relation, batch if training else None, 5, training)
    for row, head in enumerate(batch.head.tolist()):
        visible = {edge for edge in get_edges(graph, head) if not is_masked(row, *edge)}
        sampled = list(
            zip(*(x[edges.row == row].tolist() for x in (edges.relation, edges.neighbor)), strict=True)
        )
        assert len(sampled) == len(set(sampled) & visible) == min(5, len(visible))
