"""A knowledge graph with its splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
lazy from torch_geometric.data import Data, HeteroData

from pygkge.data.edge_attributes import EdgeOptions
from pygkge.data.features.attributes import Attributes
from pygkge.data.features.text import TextEmbeddings
from pygkge.data.index import AnswerIndex, canonicalize_triples
from pygkge.data.pyg.export_features import build_feature_matrix
from pygkge.data.redundancy import find_redundant_relations, group_relations
from pygkge.data.triple_splits import SPLITS as SPLITS
from pygkge.data.triple_splits import TripleSplits
from pygkge.data.vocabulary import Vocabulary
lazy from pygkge.data.pyg.export import to_data, to_hetero_data


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Graph(TripleSplits):
    """Labelled triples, where they came from, and the indexes that models and rankings read."""

    name: str = "graph"
    """What to call it in messages and default run folders."""
    dataset: str | None = None
    """The built-in dataset that this is, which selects the presets."""
    own_split: bool = False
    """Whether the validation triples came with the data. If not, pygkge drew them."""
    automatic_split: bool = False
    """Whether pygkge drew both held-out splits with no ``split`` or ``split_relations`` from the caller."""
    files: tuple[Path, ...] = ()
    """The files that it was read from."""
    duplicates: int = 0
    """How many rows were dropped because their split had the triple already."""
    attributes: Attributes | None = None
    text: TextEmbeddings | None = None
    node_columns: dict[str, str] = field(default_factory=dict)
    """The headers of the node table's ``id`` and ``name`` columns, by which to read an update's.

    ``head`` and ``tail`` are the edge columns that have a node type, as ``movieId(movie)``."""
    edge_options: EdgeOptions = field(default_factory=EdgeOptions)
    """The options that the edges were loaded with, which are the defaults for an update."""

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """The labels of each column of a triple."""
        return {"head": self.entities, "relation": self.relations, "tail": self.entities}

    @property
    def is_split_by_time(self) -> bool:
        """Whether pygkge drew the held-out triples by date."""
        return not self.own_split and self.get_edge_values("time", self.train[:0]) is not None

    @property
    def edge_index(self) -> Tensor:
        """The training edges as PyG has them, ``[2, n]``."""
        return self.train[:, [0, 2]].T.contiguous()

    @property
    def edge_type(self) -> Tensor:
        return self.train[:, 1].contiguous()

    @cached_property
    def adjacency(self) -> AnswerIndex:
        """The training edges, in both directions: all that a model may see."""
        return self.build_index("train")

    def get_adjacency_values(self, name: str) -> Tensor | None:
        """Return the "weight" or "time" of each of ``adjacency.answers``, or ``None`` if there is none."""
        if self.edge_attributes is None:
            return None
        index = self.adjacency
        edges = torch.stack([torch.repeat_interleave(index.degree), index.edge_relation, index.answers], 1)
        return self.get_edge_values(name, canonicalize_triples(edges, self.num_relations))

    @cached_property
    def weight_percentiles(self) -> Tensor | None:
        """For each of ``adjacency.answers``, its weight's percentile within its relation; 0.5 if missing."""
        if (weight := self.get_adjacency_values("weight")) is None:
            return None
        groups = pd.Series(weight.numpy()).groupby(self.adjacency.edge_relation.numpy())
        percentiles = (groups.rank() - 0.5) / groups.transform("count")
        return torch.tensor(percentiles.fillna(0.5).to_numpy("float32"))

    @cached_property
    def known(self) -> AnswerIndex:
        """The facts of every split."""
        return self.build_index(*SPLITS)

    @cached_property
    def negative_index(self) -> AnswerIndex:
        """The triples that the data marks false, in any split."""
        return AnswerIndex.build(torch.cat([*self.negatives.values()]), self.num_entities, self.num_relations)

    @cached_property
    def relation_family(self) -> Tensor:
        """Relations that mirror each other in train share an id."""
        mirrors = find_redundant_relations(self.train, self.num_entities, self.num_relations)
        return group_relations([mirror for mirror in mirrors if mirror.is_two_way], self.num_relations)

    @cached_property
    def has_self_loop(self) -> Tensor:
        """Whether each relation, then each inverse, links some entity to itself in train."""
        looped = self.train[self.train[:, 0] == self.train[:, 2], 1]
        return (looped.bincount(minlength=self.num_relations) > 0).repeat(2)

    def decode(self, triples: Tensor | Sequence[Sequence[int]]) -> list[tuple[str, str, str]]:
        """The labels of ``[n, 3]`` ids."""
        head, relation, tail = torch.as_tensor(triples).T if len(triples) else ([], [], [])
        labels = self.entities.decode(head), self.relations.decode(relation), self.entities.decode(tail)
        return list(zip(*labels, strict=True))

    def get_held_out_triples(self, name: str) -> Tensor:
        """The triples of a split that are fair to rank: those that no earlier split also holds."""
        triples = self.get_split(name)
        if name == "train":
            return triples
        triples = triples[~self.adjacency.contains(*triples.T)]
        return triples if name == "valid" else triples[~self.build_index("valid").contains(*triples.T)]

    def to_data(self) -> Data:
        """The edges of every split with their masks, the labels, and ``x``. Node ids are the entity ids."""
        return to_data(self, build_feature_matrix(self.attributes, self.text))

    def to_hetero_data(self) -> HeteroData:
        """Like ``to_data``, with a store for each node type and each (type, relation, type)."""
        return to_hetero_data(self, build_feature_matrix(self.attributes, self.text))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(self.get_split(name))}" for name in SPLITS)
        return f"Graph({self.name!r}, entities={self.num_entities}, relations={self.num_relations}, {sizes})"
