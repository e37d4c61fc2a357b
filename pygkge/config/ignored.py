"""Detection of settings that have no effect on a run."""

from dataclasses import fields

from pygkge.config.schema import Config
from pygkge.models import MODELS, Model, get_argument_names


def find_ignored_settings(cls: type[Model] | None, config: Config) -> list[str]:
    """Return the settings of other models, and of disabled features. ``cls`` is ``None`` for instant."""
    names = [setting.name for setting in fields(config)]
    if cls is None:
        return [
            name
            for name in names
            if name not in ("model", "seed", "device", "all_facts") and not name.startswith("path")
        ]
    accepted = get_argument_names(cls)
    ignored = set().union(*map(get_argument_names, MODELS.values())) - accepted
    scoring = config.scoring
    has_guide = hasattr(cls, "guide") and (config.guided or "guided" not in accepted)
    is_guided = has_guide and scoring != "1-1" and not config.hard_negatives
    for is_enabled, dependent_settings in (
        (config.paths, [name for name in names if name.startswith("path_")]),
        (config.validations, ["valid_triples", "patience"]),
        (config.loss != "softplus" and not config.hard_negatives, ["label_smoothing"]),
        (scoring == "sampled", ["negatives"]),
        (scoring == "sampled" or config.hard_negatives, ["head_as_rival"]),
        (scoring != "1-1", ["answers_per_row"]),
        (scoring == "1-1" or config.hard_negatives or is_guided, ["corruptions"]),
        (is_guided, ["matched_share", "end_to_end_share"]),
        (not config.neighbor_only, ["neighbor_weight"]),
        (config.neighbor_copy, ["tower_weight"]),
        (config.neighbor_links, ["link_share", "link_weight", "link_fan_out"]),
        (config.memory, ["memory_slots", "mlp_layers", "gates"]),
    ):
        ignored.update([] if is_enabled else dependent_settings)
    return [name for name in names if name in ignored]
