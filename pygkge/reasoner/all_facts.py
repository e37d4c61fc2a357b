"""The reasoner that answers from the facts of every split, and the selection of its reranker.

Fine-tuning on a small graph can rank worse than the pretrained reranker, above all once the held-out facts
join the evidence. A fine-tuned reranker is therefore used only if it is significantly better.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.data.index import add_inverse_triples
from pygkge.data.merge import move_all_to_train, remove_triples
from pygkge.data.split import compute_leakage_groups, shuffle_with_fixed_seed
from pygkge.evaluation.ranks import rank_triples
from pygkge.reasoner.fit import fit_reasoner, split_validation
from pygkge.reasoner.reasoner import Reasoner

MIN_SELECTION_TRIPLES, MAX_SELECTION_TRIPLES = 50, 2000
MIN_Z_SCORE = 1.5
"""The gain, in standard errors, by which a reranker must beat the best one before it."""


def fit_all_facts_reasoner(graph: Graph, config: Config, reasoner: Reasoner | None) -> Reasoner:
    """Build the evidence on all splits of ``graph``, with the rerankers of a trained run's ``reasoner``.

    Returns:
        A reasoner whose ``graph`` has every fact in ``train``. If no fine-tuned reranker is selected, it is
        ``instant`` on that graph.
    """
    pretrained = fit_reasoner(move_all_to_train(graph), config, None)
    if reasoner is None:
        return pretrained
    if not config.paths:
        return _transfer(reasoner, pretrained)
    index = _select_alternative(reasoner, config, pretrained.graph)
    return _transfer(_list_alternatives(reasoner, pretrained)[index], pretrained)


def _transfer(source: Reasoner, target: Reasoner) -> Reasoner:
    """Put the rerankers, model and node sources of ``source`` on the graph and evidence of ``target``."""
    graph = target.graph
    return replace(
        source,
        graph=graph,
        evidence=target.evidence,
        stacking=source.stacking and replace(source.stacking, graph=graph),
        node_sources=tuple(replace(node_source, graph=graph) for node_source in source.node_sources),
        fixed_calibration=None,
    )


def _list_alternatives(reasoner: Reasoner, pretrained: Reasoner) -> list[Reasoner]:
    """Return variants of ``reasoner``, from the least to the most fine-tuned."""
    finetuned = replace(reasoner, model=None, stacking=None)
    if reasoner.node_sources:  # These passed a holdout test that also covers entities without edges.
        alternatives, interpolated, origin = [finetuned], finetuned, finetuned.base_reranker
    else:
        origin = pretrained.reranker
        interpolated = replace(finetuned, reranker=origin.interpolate(finetuned.reranker, 0.5))
        alternatives = [replace(finetuned, reranker=origin), interpolated, finetuned]
    if stacking := reasoner.stacking:
        blended = replace(stacking, reranker=origin.interpolate(stacking.reranker, 0.5))
        alternatives += [replace(interpolated, model=reasoner.model, stacking=blended), reasoner]
    return alternatives


def _choose_selection_triples(graph: Graph) -> Tensor:
    """Return held-out triples that nothing was fitted on, at most one of each leakage group.

    A split removes such a group whole, whereas a really missing fact leaves the rest of its group as
    evidence.
    """
    triples = shuffle_with_fixed_seed(
        torch.cat([split_validation(graph)[1], graph.get_held_out_triples("test")])
    )
    group = compute_leakage_groups(torch.cat([triples, graph.train]), graph.num_entities, graph.num_relations)
    first = np.unique(group[: len(triples)].numpy(), return_index=True)[1]
    return triples[np.sort(first)[:MAX_SELECTION_TRIPLES]]


def _select_alternative(reasoner: Reasoner, config: Config, graph: Graph) -> int:
    """Return the index of the best alternative on the selection triples, with the rest as evidence."""
    triples = _choose_selection_triples(reasoner.graph)
    if len(triples) < MIN_SELECTION_TRIPLES:
        return 0
    reduced = fit_reasoner(remove_triples(graph, graph.add_reverse_edges(triples)), config, None)
    reciprocal_ranks = [
        1 / rank_triples(_transfer(alternative, reduced), triples, graph.adjacency).mean
        for alternative in _list_alternatives(reasoner, reduced)
    ]
    queries = add_inverse_triples(triples, graph.num_relations)
    query_index = graph.adjacency.encode_queries(queries[:, 0], queries[:, 1]).unique(return_inverse=True)[1]
    best = 0
    for index in range(1, len(reciprocal_ranks)):
        gain = reciprocal_ranks[index] - reciprocal_ranks[best]
        # The answers of one query are not independent, so the standard error is clustered by query.
        if gain.sum() > MIN_Z_SCORE * query_index.bincount(gain - gain.mean()).norm():
            best = index
    return best
