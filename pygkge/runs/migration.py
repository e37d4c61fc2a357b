"""Conversion of the settings and weights of runs that were saved in an earlier format."""

from typing import Any

from torch import Tensor

FUSION_PARTS = ("neighbor_attention", "neighbor_copy", "neighbor_links")


def migrate_settings(settings: dict[str, Any], run_format: int) -> dict[str, Any]:
    """Return the current equivalent of the ``settings`` of a run saved in ``run_format``."""
    settings = dict(settings)
    if run_format == 1 and settings["model"] in ("conve-neighbor", "NeighborConvE"):
        # Format 1 had one name for both models, and sampled neighbours before it masked edges.
        is_fusion = settings["aggregation"] == "fusion" or any(map(settings.get, FUSION_PARTS))
        settings |= {"model": "conve-fusion" if is_fusion else "conve-neighbor", "cap_first": True}
    if run_format <= 2 and settings["model"] == "rmcnn":
        settings["feature_dropout"] = 0.0  # The setting was saved, but RMCNN did not read it.
    return settings


def migrate_tensors(groups: dict[str, dict[str, Tensor]]) -> dict[str, dict[str, Tensor]]:
    """Give the neighbour term copies of the batch norms that it shared up to format 2.

    Scores do not change. The optimiser's state is indexed by parameter position, so a resumed run
    estimates its moments again.
    """
    weights = groups.get("model", {})
    has_neighbor_term = {"mixing", "decoder.conv.weight"} <= weights.keys() and "fuse.gate" not in weights
    if not has_neighbor_term or "neighbor_decoder.conv.weight" in weights:
        return groups
    groups = {name: dict(tensors) for name, tensors in groups.items() if name != "optimizer"}
    for name in groups.keys() & {"model", "best"}:
        groups[name] |= {
            f"neighbor_{key}": value.clone()
            for key, value in groups[name].items()
            if key.startswith("decoder.")
        }
    return groups
