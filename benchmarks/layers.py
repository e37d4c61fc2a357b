"""The neighbour layers against their plain counterparts, forward and backward, on power-law graphs.

Run with `python -m benchmarks.layers`. Times are the CPU time of one thread; memory is the peak of
what torch allocates during a step, gradients included.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch_geometric.nn import SimpleConv
from torch_geometric.utils import scatter

from pygkge.nn import ConvEDecoder, NeighborConv, NeighborMean

DIM = 200
Layer = Callable[[Tensor, Tensor], Tensor]


class PerEdgeConv(nn.Module):
    """The reference NeighborConv, which runs the decoder once per edge, with the same weights."""

    def __init__(self, decoder: ConvEDecoder) -> None:
        super().__init__()
        filters = decoder.conv.out_channels
        blocks = [p.weight.detach().unflatten(1, (filters, -1)) for p in decoder.projections]
        weight = torch.cat(blocks, 2).flatten(1)
        projection = nn.Linear(weight.size(1), DIM, bias=False)
        projection.weight = nn.Parameter(weight)
        self.network = nn.Sequential(
            nn.Unflatten(1, (1, 2 * decoder.height, decoder.width)),
            *(decoder.conv, nn.BatchNorm2d(filters), nn.ReLU(inplace=True), nn.Flatten()),
            *(projection, nn.BatchNorm1d(DIM), nn.ReLU(inplace=True)),
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        source, target = edge_index
        messages = self.network(torch.cat([x.index_select(0, source), x.index_select(0, target)], 1))
        return scatter(messages, target, dim_size=len(x), reduce="mean")


def generate_power_law_graph(num_nodes: int, num_edges: int) -> tuple[Tensor, Tensor]:
    """Return features and unsorted edges; the node of rank k is sampled in proportion to k ** -0.8."""
    popularity = (torch.randperm(num_nodes) + 1.0) ** -0.8
    return torch.randn(num_nodes, DIM), torch.multinomial(popularity, 2 * num_edges, replacement=True).view(
        2, -1
    )


def run_step(layer: Layer, x: Tensor, edge_index: Tensor) -> Tensor:
    out = layer(x.detach().requires_grad_(), edge_index)
    out.backward(torch.ones_like(out))
    return out.detach()


def measure_milliseconds(run: Callable[[], Tensor]) -> float:
    """Return the minimum time of as many calls of ``run`` as fit in a second."""
    times: list[float] = []
    while sum(times) < 1:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def measure_peak_megabytes(run: Callable[[], Tensor]) -> tuple[float, Tensor]:
    """Return the peak of torch's allocations during ``run``, and its result."""
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        out = run()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in changes)) / 1e6, out


def compare_layers(optimized: Layer, reference: Layer, num_nodes: int, num_edges: int) -> None:
    """Check that the two layers agree, and print their time and memory as a table row."""
    graph = generate_power_law_graph(num_nodes, num_edges)
    runs = [partial(run_step, layer, *graph) for layer in (optimized, reference)]
    (memory, out), (reference_memory, expected) = map(measure_peak_megabytes, runs)
    torch.testing.assert_close(out, expected, atol=1e-3, rtol=1e-3)
    layer_ms, reference_ms = map(measure_milliseconds, runs)
    print(
        f"| {type(optimized).__name__} | {type(reference).__name__} | {num_nodes:,} | {num_edges:,} "
        f"| {layer_ms:.1f} | {reference_ms:.1f} | {reference_ms / layer_ms:.1f}x "
        f"| {memory:.0f} | {reference_memory:.0f} |"
    )


def measure_hub_memory(layer: Layer, num_neighbors: int = 100_000) -> None:
    """Print the peak memory of ``layer`` on a star graph."""
    x, query = torch.randn(num_neighbors, DIM), torch.randn(1, DIM)
    star = torch.stack([torch.arange(num_neighbors), torch.zeros(num_neighbors, dtype=torch.long)])
    memory, _ = measure_peak_megabytes(
        partial(run_step, lambda x, edge_index: layer((x, query), edge_index), x, star)
    )
    name = type(layer).__name__
    print(
        f"{name}, hub of {num_neighbors:,} neighbours ({x.nbytes / 1e6:.0f} MB of features): {memory:.0f} MB"
    )


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    conv = NeighborConv(DIM, decoder=ConvEDecoder(DIM, input_dropout=0, feature_dropout=0, hidden_dropout=0))
    print(
        "| layer | against | nodes | edges | ms | plain ms | speed-up | MB | plain MB |\n" + "|---" * 9 + "|"
    )
    for num_nodes, num_edges in ((1_000, 10_000), (2_000, 40_000), (15_000, 550_000)):
        compare_layers(NeighborMean(), SimpleConv("mean"), num_nodes, num_edges)
    for num_nodes, num_edges in ((200, 1_000), (800, 8_000)):  # The reference needs 0.17 MB per edge.
        compare_layers(conv, PerEdgeConv(conv.decoder), num_nodes, num_edges)
    print()
    measure_hub_memory(NeighborMean())
    measure_hub_memory(NeighborConv(DIM))


if __name__ == "__main__":
    main()
