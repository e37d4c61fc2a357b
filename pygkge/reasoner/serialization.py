"""A run's two reasoners as tensor groups: the one on the training triples, and the one that answers.

If they differ, the names of the second one's groups start with ``ALL_FACTS_PREFIX``. Only the reasoner that
answers saves its calibration.
"""

from dataclasses import replace

from pygkge.config.schema import Config
from pygkge.data.graph import Graph
from pygkge.data.merge import move_all_to_train
from pygkge.evaluation.scorers import ModelScorer
from pygkge.reasoner.reasoner import Reasoner
from pygkge.reasoner.reranker.calibration import Calibration
from pygkge.reasoner.sources.graph_evidence import RetrievalConfig, TensorGroups

ALL_FACTS_PREFIX = "all_facts."


def collect_tensors(reasoner: Reasoner, answering: Reasoner) -> TensorGroups:
    """Return the evidence, rerankers and calibration of both reasoners, which may be the same object."""
    groups = answering.to_tensors() | {"calibration": vars(answering.calibration)}
    return groups if answering is reasoner else reasoner.to_tensors() | _add_prefix(groups)


def collect_reranker_tensors(reasoner: Reasoner, answering: Reasoner) -> TensorGroups:
    """Return the groups that stay valid when the facts change."""
    return reasoner.get_reranker_tensors() | (
        {} if answering is reasoner else _add_prefix(answering.get_reranker_tensors())
    )


def load_reasoner(graph: Graph, config: Config, model: ModelScorer | None, groups: TensorGroups) -> Reasoner:
    """Restore the reasoner on the training triples. Evidence that ``groups`` lacks is rebuilt."""
    selected = {name: group for name, group in groups.items() if not name.startswith(ALL_FACTS_PREFIX)}
    reasoner = Reasoner.from_tensors(graph, RetrievalConfig.from_config(config), model, selected)
    if "rules" in groups and not any(name.endswith("calibration") for name in groups):
        # A run of format 2 keeps its probabilities.
        parameters = reasoner.stacking.calibration if reasoner.stacking else None
        return replace(reasoner, fixed_calibration=Calibration.create_uniform(parameters))
    return reasoner


def load_all_facts_reasoner(
    graph: Graph, config: Config, model: ModelScorer | None, groups: TensorGroups
) -> Reasoner | None:
    """Restore the reasoner on all splits of ``graph``, or return ``None`` if ``groups`` has none."""
    selected = {
        name.removeprefix(ALL_FACTS_PREFIX): group
        for name, group in groups.items()
        if name.startswith(ALL_FACTS_PREFIX)
    }
    return (
        Reasoner.from_tensors(move_all_to_train(graph), RetrievalConfig.from_config(config), model, selected)
        if selected
        else None
    )


def _add_prefix(groups: TensorGroups) -> TensorGroups:
    return {ALL_FACTS_PREFIX + name: group for name, group in groups.items()}
