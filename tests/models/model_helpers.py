"""Small graphs and models for the model tests."""

import torch

import pygkge
from pygkge.config.schema import Config
from pygkge.models import MODELS, build_model

SMALL_SETTINGS = {"dim": 16, "filters": 4, "head_size": 4}


DIRECT_EDGE_SETTINGS = {"neighbor_copy": True, "neighbor_links": True, "link_share": 0.25, "hide": "target"}


def create_small_graph():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(12, (50, 3), generator=generator).tolist()
    return pygkge.load_graph([(f"e{h}", f"r{r % 3}", f"e{t}") for h, r, t in rows], split=(0, 0))


def create_perturbed_model(graph, name, **settings):
    model = build_model(MODELS[name], Config(**SMALL_SETTINGS, init_scale=0.5, **settings), graph).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def get_edges(graph, entity):
    triples, relation_count = graph.train.tolist(), graph.num_relations
    return [(r, t) for h, r, t in triples if h == entity] + [
        (r + relation_count, h) for h, r, t in triples if t == entity
    ]
