"""Transfer of trained weights to a graph with new entities and relations."""

import pytest
import torch

import pygkge
from pygkge.config.schema import Config
from pygkge.data.merge import merge_graphs
from pygkge.models import MODELS, build_model
from pygkge.training.warm_start import expand_state_dict


def test_update_appends_ids_and_learns_new_entities(model_only_run, tmp_path):
    old = model_only_run.graph
    triples = [
        ("Zed", "works_at", "Ashford School"),
        ("Zed", "sibling_of", "Rosa Abbott"),
        ("Zed", "admires", "Noah Abbott"),
    ]
    held_out = old.decode(old.test)[0]
    pygkge.update(model_only_run.folder, [*triples, held_out], out=tmp_path / "new")
    new = pygkge.load(tmp_path / "new")
    assert new.graph.entities.labels == [*old.entities.labels, "Zed"]
    assert new.graph.relations.labels == [*old.relations.labels, "admires"]
    assert len(new.graph.train) == len(old.train) + 3
    assert new.predict(head="Zed", relation="lives_in")["tail"][0] == "Ashford"
    assert new.metrics["test"]["both"]["mrr"] > model_only_run.metrics["test"]["both"]["mrr"] - 0.05
    with pytest.raises(pygkge.PygkgeError, match="nothing to update"):
        pygkge.update(new, triples)


def test_an_expanded_state_dict_preserves_existing_scores(demo):
    expanded = merge_graphs(demo, pygkge.load_graph([("Zed", "admires", "Yan")], split=(0, 0)))
    config = Config(
        dim=16, aggregation="fusion", neighbor_attention=True, neighbor_copy=True, neighbor_links=True
    )
    old, new = (build_model(MODELS["conve-fusion"], config, graph).eval() for graph in (demo, expanded))
    new.load_state_dict(expand_state_dict(old.state_dict(), new.state_dict(), demo, expanded))
    head, relation, tail = demo.test.T
    torch.testing.assert_close(new(head, relation, tail), old(head, relation, tail))
    inverses = [relation + graph.num_relations for graph in (expanded, demo)]
    torch.testing.assert_close(new(tail, inverses[0], head), old(tail, inverses[1], head))
