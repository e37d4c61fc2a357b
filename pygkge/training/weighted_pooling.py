"""The validation check on a model's use of edge weights in neighbour pooling."""

import torch

from pygkge.data.graph import Graph
from pygkge.data.split import shuffle_with_fixed_seed
from pygkge.evaluation.ranks import rank_triples
from pygkge.evaluation.scorers import ModelScorer
from pygkge.models import Model
from pygkge.progress import log


@torch.no_grad()
def validate_weighted_pooling(model: Model, graph: Graph, sample_size: int) -> bool | None:
    """Reset ``model`` to unweighted pooling unless weights raise the MRR of ``sample_size`` valid triples.

    Returns:
        Whether the weights are kept, or ``None`` if the model has none or there is nothing to validate on.
    """
    gain, valid = (
        getattr(model, "edge_weight_gain", None),
        shuffle_with_fixed_seed(graph.get_held_out_triples("valid"))[:sample_size],
    )
    if gain is None or len(valid) == 0:
        return None
    known, learned_gain = graph.build_index("train", "valid"), gain.clone()
    weighted_mrr = rank_triples(ModelScorer(model), valid, known).compute_metrics()["mrr"]
    gain.zero_()
    unweighted_mrr = rank_triples(ModelScorer(model), valid, known).compute_metrics()["mrr"]
    log.info("validation MRR with edge weights in pooling: %.4f; without: %.4f", weighted_mrr, unweighted_mrr)
    if weighted_mrr > unweighted_mrr:
        gain.copy_(learned_gain)
    return weighted_mrr > unweighted_mrr
