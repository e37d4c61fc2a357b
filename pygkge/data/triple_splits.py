"""Labelled triples in three splits: a graph's data, without its derived indexes."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
lazy from torch_geometric.data import Data, HeteroData

from pygkge.data.edge_attributes import EdgeAttributes, find_reversible
from pygkge.data.index import AnswerIndex
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError

# A dataclass evaluates its hints, which would import PyG. An alias stays lazy.
type Origin = Data | HeteroData | None
SPLITS = ("train", "valid", "test")


def create_empty_splits() -> dict[str, Tensor]:
    """Return a ``[0, 3]`` tensor for each split."""
    return {name: torch.empty(0, 3, dtype=torch.long) for name in SPLITS}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TripleSplits:
    """Each split is an int64 ``[n, 3]`` tensor of (head, relation, tail) ids."""

    entities: Vocabulary
    relations: Vocabulary
    train: Tensor
    valid: Tensor
    test: Tensor
    negatives: dict[str, Tensor] = field(default_factory=create_empty_splits)
    """For each split, the triples that the data marks false. None of them is a fact of any split."""
    confirmed: Tensor = field(default_factory=lambda: create_empty_splits()["train"])
    """The ``[n, 3]`` facts that a review marked true, which ``audit`` skips."""
    node_types: Vocabulary | None = None
    node_type: Tensor | None = None
    """Each entity's id in ``node_types``."""
    undirected_relations: tuple[int, ...] = ()
    """The ids of the undirected relations. A split holds both directions of each of their edges."""
    edge_attributes: EdgeAttributes | None = None
    """The weights and timestamps, if the graph was loaded with any."""
    origin: Origin = field(default=None, init=False)
    """The source PyG object, if any. ``replace`` drops it, since the edges may then differ."""

    @property
    def num_entities(self) -> int:
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        """The number of relations, without inverses."""
        return len(self.relations)

    def get_split(self, name: str) -> Tensor:
        """Return the ``[n, 3]`` triples of "train", "valid" or "test"."""
        if name not in SPLITS:
            raise PygkgeError(f"unknown split {name!r}; choose from {', '.join(SPLITS)}")
        return getattr(self, name)

    def get_edge_values(self, name: str, triples: Tensor) -> Tensor | None:
        """Return the ``[n]`` "weight" or "time" of ``[n, 3]`` triples, or ``None`` if the graph has none."""
        if self.edge_attributes is None or name not in self.edge_attributes.values:
            return None
        return self.edge_attributes.get_values(name, triples)

    def add_reverse_edges(self, triples: Tensor) -> Tensor:
        """Return the ``[n, 3]`` triples, followed by the reverse of each undirected one."""
        return torch.cat([triples, triples[find_reversible(triples, self.undirected_relations)].flip(1)])

    def drop_reverse_edges(self, triples: Tensor) -> Tensor:
        """Return one direction of each undirected edge, from triples that contain both."""
        return triples[~self._find_reverse_edges(triples)] if self.undirected_relations else triples

    def orient_edges(self, triples: Tensor) -> Tensor:
        """Return the ``[n, 3]`` triples with each undirected one in the direction that represents it."""
        return triples.flip(1).where(self._find_reverse_edges(triples)[:, None], triples)

    def find_distinct_edges(self, triples: Tensor) -> Tensor:
        """Return the ascending indices of the first row of each edge; an undirected one may be reversed."""
        distinct, edge = self.orient_edges(triples).unique(dim=0, return_inverse=True)
        rows = torch.arange(len(triples))
        return (
            rows.new_zeros(len(distinct)).scatter_reduce_(0, edge, rows, "amin", include_self=False).sort()[0]
        )

    def is_undirected_inverse(self, edge_type: Tensor) -> Tensor:
        """Return a mask of the inverse edge types of undirected relations, which repeat the forward ones."""
        return torch.isin(
            edge_type - self.num_relations, torch.tensor(self.undirected_relations, dtype=torch.long)
        )

    def _find_reverse_edges(self, triples: Tensor) -> Tensor:
        # Hubs tend to have low ids, so ordering by id alone would make heads easier to rank than tails.
        head, tail = triples[:, 0], triples[:, 2]
        return find_reversible(triples, self.undirected_relations) & (
            (head > tail) ^ ((head + tail) % 2 == 1)
        )

    def build_index(self, *splits: str) -> AnswerIndex:
        """Return the answer index of the triples of ``splits``."""
        triples = torch.cat([self.get_split(name) for name in splits])
        return AnswerIndex.build(triples, self.num_entities, self.num_relations)
