"""The same ConvE, written in plain float32 PyTorch with dense labels, and in PyKEEN."""

import time
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

import pygkge

DIM, HEIGHT, FILTERS, SMOOTHING, LR = 200, 10, 32, 0.1, 0.003
Step = Callable[[], object]


def get_synchronized_time(device: str) -> float:
    """Return the wall-clock time after synchronising ``device``."""
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter()


def group_answers_by_query(graph: pygkge.Graph) -> dict[tuple[int, int], list[int]]:
    """Return the answers of each training query, including those of inverse relations."""
    answers = defaultdict(list)
    for head, relation, tail in graph.train.tolist():
        answers[head, relation].append(tail)
        answers[tail, relation + graph.num_relations].append(head)
    return answers


class PlainConvE(nn.Module):
    """ConvE as in its paper, from standard ``torch.nn`` modules."""

    def __init__(self, graph: pygkge.Graph, hidden_dropout: float = 0.3) -> None:
        super().__init__()
        self.entity = nn.Embedding(graph.num_entities, DIM)
        self.relation = nn.Embedding(2 * graph.num_relations, DIM)
        self.bias = nn.Parameter(torch.zeros(graph.num_entities))
        self.decoder = nn.Sequential(
            *(nn.Unflatten(1, (1, 2 * HEIGHT, DIM // HEIGHT)), nn.BatchNorm2d(1), nn.Dropout(0.2)),
            *(nn.Conv2d(1, FILTERS, 3), nn.BatchNorm2d(FILTERS), nn.ReLU(), nn.Dropout2d(0.2), nn.Flatten()),
            nn.Linear(FILTERS * (2 * HEIGHT - 2) * (DIM // HEIGHT - 2), DIM),
            *(nn.Dropout(hidden_dropout), nn.BatchNorm1d(DIM), nn.ReLU()),
        )
        nn.init.xavier_normal_(self.entity.weight)
        nn.init.xavier_normal_(self.relation.weight)

    def query(self, head: Tensor, relation: Tensor) -> Tensor:
        return self.decoder(torch.cat([self.entity(head), self.relation(relation)], 1))

    def forward(self, head: Tensor, relation: Tensor) -> Tensor:
        return nn.functional.linear(self.query(head, relation), self.entity.weight, self.bias)


def create_plain_step(
    graph: pygkge.Graph, batch_size: int, device: str, model: PlainConvE | None = None
) -> Step:
    """Return a function that runs one 1-N training step of :class:`PlainConvE`."""
    model, rows = (model or PlainConvE(graph)).to(device), list(group_answers_by_query(graph).items())
    optimizer = torch.optim.Adam(model.parameters(), LR)

    def step() -> None:
        batch = [rows[i] for i in torch.randint(len(rows), (batch_size,)).tolist()]
        positives = torch.tensor(
            [(row, tail) for row, (_, tails) in enumerate(batch) for tail in tails], device=device
        )
        labels = torch.full((batch_size, graph.num_entities), SMOOTHING / graph.num_entities, device=device)
        labels[positives[:, 0], positives[:, 1]] += 1 - SMOOTHING
        scores = model(*torch.tensor([query for query, _ in batch], device=device).T)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(scores, labels).backward()
        optimizer.step()

    return step


def create_pykeen_model(graph: pygkge.Graph, device: str) -> tuple[nn.Module, object]:
    """Return PyKEEN's ConvE of the same size, and its triples factory."""
    from pykeen.models import ConvE
    from pykeen.triples import CoreTriplesFactory

    triples = CoreTriplesFactory.create(
        graph.train, graph.num_entities, graph.num_relations, create_inverse_triples=True
    )
    shape = {"embedding_dim": DIM, "embedding_height": HEIGHT, "embedding_width": DIM // HEIGHT}
    model = ConvE(
        triples_factory=triples, output_channels=FILTERS, loss="BCEWithLogits", random_seed=0, **shape
    )
    return model.to(device), triples


def create_pykeen_step(graph: pygkge.Graph, batch_size: int, device: str) -> Step:
    """Return a function that runs one batch of PyKEEN's 1-N training loop."""
    from pykeen.training import LCWATrainingLoop

    model, triples = create_pykeen_model(graph, device)
    optimizer = torch.optim.Adam(model.parameters(), LR)
    loop = LCWATrainingLoop(model=model.train(), triples_factory=triples, optimizer=optimizer)
    batches = iter(
        loop._create_training_data_loader(triples, None, batch_size=batch_size, shuffle=True, drop_last=True)
    )

    def step() -> None:
        optimizer.zero_grad()
        loop._process_batch(next(batches), 0, batch_size, label_smoothing=SMOOTHING).backward()
        optimizer.step()
        model.post_parameter_update()

    return step


def create_pykeen_evaluation(graph: pygkge.Graph, batch_size: int, device: str) -> Step:
    """Return a function that runs PyKEEN's filtered ranking of the test split."""
    from pykeen.evaluation import RankBasedEvaluator

    model, _ = create_pykeen_model(graph, device)
    filter_triples = [graph.train, graph.valid]
    return lambda: RankBasedEvaluator().evaluate(
        model, graph.test, batch_size=batch_size, additional_filter_triples=filter_triples, use_tqdm=False
    )
