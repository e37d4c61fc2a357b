"""pygkge against its baselines: python -m benchmarks.speed [PART ...]

Run it on an idle machine. Baselines are timed over a few batches at each batch size and extrapolated.
All run in this process with the default allocator settings, as in a user's program.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch_geometric.nn import DistMult

import pygkge
from benchmarks import baselines
from benchmarks.experiment import describe_hardware
from pygkge.config.schema import MODEL_NAMES
from pygkge.models import Model

ONE_TO_N = {"scoring": "1-n", "loss": "bce", "answers_per_row": 0, "dim": baselines.DIM, "input_dropout": 0.2}


def measure_seconds(function: Callable[[], object], device: str, repeats: int = 1) -> float:
    """Return the mean wall-clock seconds of ``repeats`` calls of ``function``."""
    start_time = baselines.get_synchronized_time(device)
    for _ in range(repeats):
        function()
    return (baselines.get_synchronized_time(device) - start_time) / repeats


def count_queries(graph: pygkge.Graph) -> int:
    """Return the number of distinct training queries, including those of inverse relations."""
    return len(baselines.group_answers_by_query(graph))


def subsample_graph(graph: pygkge.Graph, train: int | None = None, test: int = 0) -> pygkge.Graph:
    """Return ``graph`` with ``train`` random training triples and its first ``test`` test triples."""
    kept = graph.train[torch.randperm(len(graph.train))[:train]]
    return replace(graph, train=kept, valid=graph.valid[:0], test=graph.test[:test])


def time_epoch(graph: pygkge.Graph, model: str, device: str, sample: int | None, **settings: object) -> float:
    """Return the seconds of a pygkge epoch, extrapolated from ``sample`` triples if that is given."""
    subgraph = subsample_graph(graph, sample)
    pygkge.train(
        subsample_graph(graph, 100), model, epochs=1, device=device, **settings
    )  # Loads Numba kernels.
    run = pygkge.train(subgraph, model, epochs=1 if device == "cpu" else 2, device=device, **settings)
    return run.history[-1]["train_seconds"] * count_queries(graph) / count_queries(subgraph)


def print_comparison(title: str, pygkge_seconds: float, baseline_seconds: dict[str, float]) -> None:
    ratios = "".join(
        f"; {name} {value:.4g} s ({value / pygkge_seconds:.1f}x)" for name, value in baseline_seconds.items()
    )
    print(f"{title}: pygkge {pygkge_seconds:.4g} s{ratios}", flush=True)


def measure_matmul_flops(dtype: torch.dtype, device: str) -> float:
    """Return the peak FLOP/s of a square matrix product."""
    size = 1024 if device == "cpu" else 8192
    square = torch.randn(size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(measure_seconds(lambda: square @ square, device) for _ in range(5))


def compare_epochs(graph: pygkge.Graph, device: str, sample: int | None) -> None:
    """Compare a 1-N ConvE epoch with PyKEEN and plain PyTorch, each at its fastest batch size."""
    candidate_sizes = (256, 512, 1024, 2048) if device == "cpu" else (128, 512, 2048)
    pygkge_seconds = min(
        time_epoch(graph, "conve", device, sample, batch_size=size, **ONE_TO_N) for size in candidate_sizes
    )
    rows, best = count_queries(graph), {}
    # PyKEEN holds a [batch, entities, dim] tensor.
    pykeen_sizes = [size for size in (16, 64, 256) if size * graph.num_entities <= 2**23]
    sizes = {
        "PyKEEN": (baselines.create_pykeen_step, pykeen_sizes if device == "cpu" else candidate_sizes),
        "plain": (baselines.create_plain_step, candidate_sizes),
    }
    for name, (create_step, batch_sizes) in sizes.items():
        times = {}
        for size in batch_sizes:
            step = create_step(graph, size, device)
            step()
            times[f"{name} at batch {size}"] = (
                measure_seconds(step, device, 4 if device == "cpu" else 20) * rows / size
            )
        best |= [min(times.items(), key=lambda item: item[1])]
    print_comparison("1-N ConvE epoch", pygkge_seconds, best)

    flops = 6 * rows * baselines.DIM * (graph.num_entities + 10 * 18 * baselines.FILTERS)
    rate = max(measure_matmul_flops(dtype, device) for dtype in (torch.float32, torch.bfloat16))
    print(f"its products alone, at this machine's best {rate / 1e9:.0f} GFLOP/s: {flops / rate:.3g} s")


def compare_neighbor_models(graph: pygkge.Graph, device: str, sample: int | None) -> None:
    """Compare the epochs of the neighbourhood models with ConvE's."""
    for model, settings in (("conve-neighbor", ONE_TO_N), ("conve-neighbor", {}), ("conve-fusion", {})):
        title = f"{model}, {settings.get('scoring', 'sampled')}"
        plain, pooled = (time_epoch(graph, m, device, sample, **settings) for m in ("conve", model))
        print(
            f"{title}: conve {plain:.3g} s, with neighbours {pooled:.3g} s ({pooled / plain:.2f}x)",
            flush=True,
        )


def compare_ranking(graph: pygkge.Graph, device: str, _sample: int | None) -> None:
    """Compare filtered ranking with PyKEEN's and PyG's."""
    model = pygkge.train(subsample_graph(graph, 100), "conve", epochs=1, device=device).model
    subgraph = replace(graph, test=graph.test[:1024])
    pykeen = min(
        measure_seconds(baselines.create_pykeen_evaluation(subgraph, size, device), device)
        for size in (32, 128)
    )
    pygkge_seconds = measure_seconds(lambda: pygkge.evaluate(model, replace(graph)), device)
    print_comparison(
        "filtered ranking of ConvE", pygkge_seconds, {"PyKEEN": pykeen * len(graph.test) / len(subgraph.test)}
    )

    pyg_model = DistMult(graph.num_entities, graph.num_relations, baselines.DIM).to(device)
    triples = graph.test[:50].to(device).T
    test = min(
        measure_seconds(lambda size=size: pyg_model.test(*triples, size, log=False), device)
        for size in (1000, 20_000)
    )
    pygkge_seconds = measure_seconds(lambda: pygkge.evaluate(pyg_model, replace(graph)), device)
    print_comparison(
        "PyG's DistMult, both directions",
        pygkge_seconds,
        {"its test(), tails only": test * len(graph.test) / 50},
    )


def score_rmcnn_triples(model: nn.Module, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
    """Score triples with the reference RMCNN: three memory steps and a full convolution for each."""
    vectors = torch.stack([model.node_emb(head), model.rel_emb(relation), model.node_emb(tail)], 1)
    encoded = model.memory(model.input(vectors + model.position.weight)).flatten(2)
    image = encoded.mT.reshape(len(head), 1, model.decoder.height, -1)
    return model.decoder.output(model.decoder.conv(image).relu_().flatten(1))[:, 0]


def compare_rmcnn_scoring(graph: pygkge.Graph, device: str, _sample: int | None) -> None:
    """Compare RMCNN's scoring of all entities with tiled and per-triple scoring."""
    run = pygkge.train(subsample_graph(graph, 100), "rmcnn", epochs=1, device=device)
    head, relation = graph.test[:64, :2].to(device).T
    all_entities = torch.arange(graph.num_entities, device=device)

    @torch.no_grad()
    def score_all_per_triple(size: int) -> Tensor:
        parts = all_entities.split(size)
        return torch.cat(
            [score_rmcnn_triples(run.model, head[0].expand_as(t), relation[0].expand_as(t), t) for t in parts]
        )

    torch.testing.assert_close(
        run.scorer(head[:8], relation[:8])[0], score_all_per_triple(512), rtol=1e-3, atol=1e-3
    )
    pygkge_seconds = measure_seconds(lambda: run.scorer(head, relation), device) / len(head)
    per_triple = min(
        measure_seconds(lambda size=size: score_all_per_triple(size), device, 3) for size in (512, 2048, 8192)
    )
    table = run.model.candidates().detach()
    tiled_seconds = measure_seconds(lambda: Model.score_all(run.model, head, relation, table), device) / len(
        head
    )
    baseline_seconds = {"match() on tiles": tiled_seconds, "a pass per triple": per_triple}
    print_comparison("RMCNN, one query against all entities", pygkge_seconds, baseline_seconds)
    queries = count_queries(replace(graph, train=graph.test))
    print(f"so the test split's {queries:,} distinct queries take {pygkge_seconds * queries:.0f} s")


def time_models(graph: pygkge.Graph, device: str, sample: int | None) -> None:
    """Time each model's epoch and test ranking. RMCNN's ranking is extrapolated from 50 triples."""
    queries = count_queries(replace(graph, train=graph.test))
    for name in MODEL_NAMES:
        training = time_epoch(graph, name, device, sample)
        model = pygkge.train(subsample_graph(graph, 100), name, epochs=1, device=device).model
        subgraph = replace(graph, test=graph.test[: 50 if name == "rmcnn" else None])
        ranked = measure_seconds(
            lambda model=model, subgraph=subgraph: pygkge.evaluate(model, subgraph), device
        )
        ranked *= queries / count_queries(replace(graph, train=subgraph.test))
        print(f"{name}: epoch {training:.3g} s, test ranking {ranked:.3g} s", flush=True)


def time_relation_scaling(_graph: pygkge.Graph, device: str, _sample: int | None) -> None:
    """Time an epoch on random graphs of 10,000 entities and ten triples per relation, at one batch size."""
    for model in ("complex", "conve-fusion"):
        times = []
        for count in (2_000, 20_000):
            ids = [torch.randint(size, (10 * count,)).tolist() for size in (10_000, count, 10_000)]
            graph = pygkge.load_graph(
                [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in zip(*ids, strict=True)], split=(0, 0)
            )
            settings = {"batch_size": 1024} | ({"filters": 4} if "conve" in model else {})
            times.append(time_epoch(graph, model, device, None, **settings))
        small_seconds, large_seconds = times
        print(
            f"{model} epoch: 2,000 relations {small_seconds:.3g} s, "
            f"20,000 {large_seconds:.3g} s ({large_seconds / small_seconds:.1f}x)",
            flush=True,
        )


PARTS = {
    "epoch": compare_epochs,
    "neighbors": compare_neighbor_models,
    "ranking": compare_ranking,
    "rmcnn": compare_rmcnn_scoring,
    "models": time_models,
    "relations": time_relation_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--dataset", default="FB15k-237")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--sample", type=int, help="time pygkge's epochs on this many triples, and extrapolate"
    )
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print(arguments.dataset, "on", describe_hardware())
    for name in arguments.parts:
        PARTS[name](pygkge.load_graph(arguments.dataset), arguments.device, arguments.sample)
