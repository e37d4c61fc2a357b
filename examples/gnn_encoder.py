"""A relational GNN encoder under ConvE: `python examples/gnn_encoder.py [DATASET]`, by default on Kinship."""

import sys

import torch
from torch_geometric.nn import RGCNConv

import pygkge
import pygkge.nn  # On Python 3.15, PyG 2.8 needs this import before it can build a layer.

DIM = 48


class RelationalEncoder(torch.nn.Module):
    """One R-GCN layer with a residual connection."""

    def __init__(self, num_edge_types):
        super().__init__()
        self.conv = RGCNConv(DIM, DIM, num_edge_types)

    def forward(self, x, edge_index, edge_type):
        return x + 0.1 * self.conv(x, edge_index, edge_type)  # It sums over the edge types.


def main(dataset="Kinship"):
    torch.manual_seed(0)
    graph = pygkge.load_graph(dataset)
    encoder = RelationalEncoder(2 * graph.num_relations)  # Each relation has an inverse.
    run = pygkge.train(
        graph, "conve", encoder=encoder, dim=DIM, filters=8, epochs=15, batch_size=256, lr=0.01
    )
    head, relation, _ = graph.decode(graph.test[:1])[0]
    print(f"test MRR {run.metrics['test']['both']['mrr']:.3f}")
    print(run.predict(head=head, relation=relation, top=3))
    return run


if __name__ == "__main__":
    main(*sys.argv[1:])
