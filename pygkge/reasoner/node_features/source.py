"""Node text and node attributes as evidence sources."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pygkge.data.graph import Graph
from pygkge.reasoner.node_features.attribute_pairs import AttributePairScorer
from pygkge.reasoner.node_features.dual_encoder import DualEncoder, DualEncoderScorer
from pygkge.reasoner.node_features.preprocessing import ScalerState, encode_node_features, fit_scaler
from pygkge.reasoner.sources.graph_evidence import TensorGroups
from pygkge.reasoner.sources.model import ScorerSource, compute_normalized_embeddings

NODE_FEATURE_NAMES = ("text", "attributes")
"""The fields of ``Graph`` that hold node features."""
FINETUNING_STEP_FRACTION, EMBEDDING_CHANNELS = 0.2, 128


@dataclass(frozen=True, eq=False)
class NodeFeatureSource:
    """One of ``NODE_FEATURE_NAMES``, with the dual encoder that was trained on it."""

    name: str
    graph: Graph
    scaler: ScalerState
    encoder: DualEncoder

    @classmethod
    def fit(cls, name: str, graph: Graph) -> NodeFeatureSource:
        """Fit a scaler and train a dual encoder on the node features ``name`` of ``graph``."""
        scaler = fit_scaler(graph, name)
        x = encode_node_features(graph, name, scaler)
        encoder = DualEncoder(x.size(1), 2 * graph.num_relations)
        encoder.fit(x, graph)
        return cls(name, graph, scaler, encoder)

    def finetune(self, graph: Graph) -> NodeFeatureSource:
        """Train the encoder further, in place, on ``graph``, which has the same nodes and more edges."""
        self.encoder.fit(self._x, graph, FINETUNING_STEP_FRACTION)
        return replace(self, graph=graph)

    def describes(self, entity: Tensor) -> Tensor:
        """Return a mask, of the shape of ``entity``, of the entities with any non-missing value."""
        if self.name == "text" and (text := self.graph.text):
            return text.vectors[entity].any(-1)
        attributes = self.graph.attributes
        assert attributes is not None
        is_missing = (
            attributes.numbers[entity].isnan(),
            attributes.categories[entity] < 0,
            attributes.vectors[entity].isnan(),
        )
        return ~torch.cat(is_missing, -1).all(-1)

    @cached_property
    def _x(self) -> Tensor:
        return encode_node_features(self.graph, self.name, self.scaler)

    @cached_property
    def pair_scorer(self) -> AttributePairScorer | None:
        """The scorer that compares two entities' attributes, or ``None`` for text."""
        return AttributePairScorer(self.graph) if self.name == "attributes" else None

    @cached_property
    def scorers(self) -> list[ScorerSource]:
        """The dual encoder's scorer, followed by any ``pair_scorer``."""
        embeddings = compute_normalized_embeddings(self._x, EMBEDDING_CHANNELS)
        sources = [ScorerSource(DualEncoderScorer(self.encoder, self._x), embeddings)]
        return sources + (
            [ScorerSource(self.pair_scorer, embeddings[:, :0].copy())] if self.pair_scorer else []
        )

    def to_tensors(self) -> TensorGroups:
        """Return the scaler's and the encoder's tensors. The group names are stored in runs."""
        return {f"{self.name}_scale": self.scaler, f"{self.name}_towers": self.encoder.state_dict()}

    @classmethod
    def from_tensors(cls, graph: Graph, groups: TensorGroups) -> tuple[NodeFeatureSource, ...]:
        """Restore every source that ``groups`` holds."""
        return tuple(
            cls(
                name,
                graph,
                groups[f"{name}_scale"],
                DualEncoder.from_tensors(encoder, 2 * graph.num_relations),
            )
            for name in NODE_FEATURE_NAMES
            if (encoder := groups.get(f"{name}_towers"))
        )
