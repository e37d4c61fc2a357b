"""On CoDEx-S, updating against retraining: python -m benchmarks.updating"""

import time
from dataclasses import replace

import torch

import pygkge
from benchmarks.experiment import describe_hardware

NEW_ENTITY_FRACTION = 0.05


def compare_update_with_retraining() -> None:
    """Hold back some entities with all their training triples, then add them by update and by retraining."""
    graph = pygkge.load_graph("CoDEx-S")
    is_new = torch.rand(graph.num_entities, generator=torch.Generator().manual_seed(0)) < NEW_ENTITY_FRACTION
    has_new_entity = {name: is_new[graph.get_split(name)[:, [0, 2]]].any(1) for name in ("train", "test")}

    initial_graph = pygkge.load_graph(graph.decode(graph.train[~has_new_entity["train"]]), split=(0, 0))
    full_graph = pygkge.load_graph(graph.decode(graph.train), split=(0, 0))
    initial_run = pygkge.train(initial_graph, "complex")
    methods = {
        "update": lambda: pygkge.update(initial_run, full_graph),
        "retrain": lambda: pygkge.train(full_graph, "complex"),
    }
    for name, create_run in methods.items():
        start_time = time.process_time()
        run = create_run()
        cpu_seconds, run_graph = time.process_time() - start_time, run.graph
        entity, relation = (
            run_graph.entities.encode(graph.entities.labels),
            run_graph.relations.encode(graph.relations.labels),
        )
        held_out = torch.cat([graph.valid, graph.test])
        known = torch.stack([entity[held_out[:, 0]], relation[held_out[:, 1]], entity[held_out[:, 2]]], 1)
        test_masks = [
            torch.cat([torch.zeros(len(graph.valid), dtype=torch.bool), part])
            for part in (torch.ones_like(has_new_entity["test"]), has_new_entity["test"])
        ]
        mrr = [
            pygkge.evaluate(run.model, replace(run_graph, valid=known[~mask], test=known[mask]))["both"][
                "mrr"
            ]
            for mask in test_masks
        ]
        print(
            f"{name}: {cpu_seconds:.0f} CPU s, test MRR {mrr[0]:.3f}, on triples of new entities {mrr[1]:.3f}"
        )


if __name__ == "__main__":
    print(describe_hardware())
    compare_update_with_retraining()
