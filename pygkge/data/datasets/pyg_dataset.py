"""The built-in datasets as PyG datasets."""

from collections.abc import Callable
from typing import Any

from torch_geometric.data import InMemoryDataset

from pygkge.data.load import load_graph


class KnowledgeGraphDataset(InMemoryDataset):
    """A PyG dataset of one graph, in the layout of PyG's ``WordNet18RR``.

    Its ``Data`` has ``edge_index``, ``edge_type``, the edge masks ``train_mask``, ``val_mask`` and
    ``test_mask``, ``entity_names`` and ``relation_names``. No processed file is written.

    Args:
        name: The name of a built-in dataset, or any other source of ``load_graph``.
        transform: A function that is applied to the ``Data`` at each access.
        hetero: Whether the graph is a ``HeteroData``.
        **load_options: Keywords of ``load_graph``.

    Attributes:
        graph: The ``Graph`` with the same ids, for ``pygkge.evaluate`` and ``pygkge.create_run``.
    """

    def __init__(
        self, name: Any, transform: Callable | None = None, *, hetero: bool = False, **load_options: Any
    ) -> None:
        super().__init__(transform=transform)
        self.graph = load_graph(name, **load_options)
        self.data, self.slices = self.collate(
            [self.graph.to_hetero_data() if hetero else self.graph.to_data()]
        )

    @property
    def num_relations(self) -> int:
        """The number of relations, without inverses."""
        return self.graph.num_relations

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.graph.name!r})"
