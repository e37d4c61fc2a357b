"""Every setting of a run, with its default, its help text and its allowed values."""

import difflib
import json
import math
import os
import reprlib
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Any

from pygkge.errors import PygkgeError

INSTANT = "instant"
"""The zero-shot mode: the pretrained reasoner, with no model and no training."""
MODEL_NAMES = (
    INSTANT,
    "conve",
    "conve-neighbor",
    "conve-fusion",
    "rmcnn",
    "transe",
    "distmult",
    "complex",
    "analogy",
    "rgcn",
)
EDGE_OPTIONS = ("undirected", "weight", "min_weight", "time")
GRAPH_OPTIONS = (
    *EDGE_OPTIONS,
    "columns",
    "encoding",
    "skip_incomplete",
    "split",
    "split_relations",
    "nodes",
    "name",
    "features",
    "text",
    "text_model",
)
UPDATE_SETTINGS = ("epochs", "lr", "batch_size", "seed")

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


def _define_setting(
    default: Any, doc: str, *choices: str, minimum: float = 0, limit: float = math.inf
) -> Any:
    """Return a field whose value must be one of ``choices`` or, if numeric, in ``[minimum, limit)``."""
    metadata = {"doc": doc, "choices": choices, "minimum": minimum, "limit": limit}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """Model and device."""

    model: str = _define_setting("conve-fusion", f"One of {', '.join(MODEL_NAMES)}.")
    dim: int = _define_setting(200, "Embedding dimension, in real numbers.", minimum=1)
    seed: int = _define_setting(
        0, "Random seed of the split, the initial weights and the batches.", limit=2**32
    )
    device: str = _define_setting("auto", "cpu, cuda, cuda:N, or auto: a GPU if one is available.")
    precision: str = _define_setting(
        "auto",
        "Dtype of matrix products in training; auto uses bfloat16 if the device supports it natively.",
        "auto",
        "float32",
        "bfloat16",
    )


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Training."""

    epochs: int = _define_setting(20, "Number of passes over the training triples.", minimum=1)
    batch_size: int = _define_setting(
        512, "Rows per step; a row is one query with some of its answers.", minimum=1
    )
    answers_per_row: int = _define_setting(
        16, "Maximum answers per row; a query with more is split into several rows. 0 for no limit."
    )
    loss: str = _define_setting(
        "ce",
        "Softmax cross-entropy, binary cross-entropy, or logistic loss without label smoothing.",
        "ce",
        "bce",
        "softplus",
    )
    scoring: str = _define_setting(
        "auto",
        "Negatives of a query: all entities (1-n), a sample that the batch shares (sampled), or a sample "
        "per row (1-1). auto is 1-1 for softplus, else 1-n up to 5,000 entities and sampled above.",
        *("auto", "1-n", "sampled", "1-1"),
    )
    negatives: int = _define_setting(
        1024, "Number of shared negatives per batch in sampled scoring.", minimum=1
    )
    head_as_rival: bool = _define_setting(
        False, "In sampled scoring, add each query's own head as a negative (self-negatives)."
    )
    hard_negatives: bool = _define_setting(
        False, "Score only the negatives that a small proposal model samples; for costly models like rmcnn."
    )
    corruptions: int = _define_setting(
        16, "Negatives per row, in 1-1 scoring, with --guided or with --hard-negatives.", minimum=1
    )
    label_smoothing: float = _define_setting(
        0.0, "Fraction of the target probability spread over all candidates.", limit=1
    )
    n3: float = _define_setting(0.0, "Weight of the N3 regulariser on the embeddings.")
    relation_loss: float = _define_setting(0.0, "Weight of the auxiliary relation prediction loss.")
    optimizer: str = _define_setting("adam", "Optimisation algorithm.", "adam", "adagrad")
    lr: float = _define_setting(0.003, "Peak learning rate.")
    entity_lr_scale: float = _define_setting(1.0, "Multiplier on --lr for the entity embeddings.")
    relation_lr_scale: float = _define_setting(1.0, "Multiplier on --lr for the relation embeddings.")
    schedule: str = _define_setting(
        "linear", "Learning rate schedule; linear warms up, then decays to zero.", "linear", "constant"
    )
    init_scale: float = _define_setting(0.05, "Standard deviation of the initial embeddings.")


@dataclass(frozen=True, kw_only=True)
class ValidationSettings:
    """Validation."""

    validations: int = _define_setting(20, "Number of validations, spread over the epochs; 0 for none.")
    valid_triples: int = _define_setting(
        2000, "Size of the fixed sample of triples that each validation ranks.", minimum=1
    )
    patience: int = _define_setting(
        10, "Stop early after this many validations without a better MRR; 0 disables it."
    )
    tensorboard: bool = _define_setting(False, "Also log to RUN/tensorboard.")


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """Convolutional decoder of conve, conve-neighbor, conve-fusion and rmcnn."""

    filters: int = _define_setting(32, "Number of 3x3 convolution filters.", minimum=1)
    input_dropout: float = _define_setting(0.2, "Dropout rate of the embeddings (also rgcn).", limit=1)
    feature_dropout: float = _define_setting(0.2, "Dropout rate of the feature maps.", limit=1)
    hidden_dropout: float = _define_setting(0.3, "Dropout rate of the hidden layer.", limit=1)
    self_loop_bias: bool = _define_setting(
        False, "Learn a bias per relation for the candidate that is the head itself (not rmcnn)."
    )


@dataclass(frozen=True, kw_only=True)
class NeighborSettings:
    """Neighbour aggregation of conve-neighbor and conve-fusion."""

    aggregation: str = _define_setting(
        "pooling",
        "Apply the decoder to the neighbours' mean (pooling), to each neighbour (convolution), or to "
        "the head mixed with that mean (fusion; conve-fusion only).",
        *("pooling", "convolution", "fusion"),
    )
    neighbor_relations: bool = _define_setting(False, "Add each edge's relation embedding to its neighbour.")
    neighbor_only: bool = _define_setting(
        False, "Omit the head's term, and score with the neighbour term only."
    )
    neighbor_weight: float = _define_setting(
        0.5, "Mixing weight w of the neighbour term; the head's term has 1 - w.", limit=1
    )
    learn_mixing: bool = _define_setting(True, "Learn both mixing weights, starting from --neighbor-weight.")
    hide: str = _define_setting(
        "answers",
        "Edges masked from a neighbourhood in training: those to all of the query's answers (answers), "
        "the target edges (target), also their inverse and duplicate edges (mirror), or every edge "
        "between a target pair (pair).",
        *("answers", "target", "mirror", "pair"),
    )
    fan_out: int = _define_setting(
        32, "Maximum neighbours sampled per entity in training (also rgcn).", minimum=1
    )
    cap_first: bool = _define_setting(False, "")
    """Migration state: runs of format 1 count masked edges against ``fan_out``. It has no flag."""


@dataclass(frozen=True, kw_only=True)
class FusionSettings:
    """conve-fusion."""

    neighbor_attention: bool = _define_setting(
        False, "Weight each neighbour by attention on its edge type and the query's relation."
    )
    neighbor_copy: bool = _define_setting(
        False, "Add the pooled neighbours to the query vector, as a residual connection."
    )
    tower_weight: float = _define_setting(
        1.0, "With --neighbor-copy, the weight of the decoder's output beside the residual."
    )
    neighbor_links: bool = _define_setting(
        False, "Add a direct-edge bias: a learned score for each edge between head and candidate."
    )
    link_share: float = _define_setting(
        0.0,
        "Fraction of rows that train only the direct-edge bias; 0 trains it jointly on all rows.",
        limit=1,
    )
    link_weight: float = _define_setting(
        1.0, "Multiplier (at least 1) on the direct-edge bias in evaluation mode.", minimum=1
    )
    link_fan_out: int = _define_setting(
        128, "Maximum edges of the head that the direct-edge bias reads in training.", minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class RMCNNSettings:
    """rmcnn."""

    memory: bool = _define_setting(True, "Encode triples with the relational memory network.")
    dimension_conversion: bool = _define_setting(True, "Reshape the N x 3 matrix before the convolution.")
    memory_slots: int = _define_setting(1, "Number of memory slots.", minimum=1)
    heads: int = _define_setting(4, "Number of attention heads.", minimum=1)
    head_size: int = _define_setting(16, "Dimension of each attention head.", minimum=1)
    mlp_layers: int = _define_setting(2, "Number of layers in the memory's MLP.", minimum=1)
    gates: str = _define_setting(
        "unit", "Memory gates: one per unit, one per slot, or none.", "unit", "slot", "none"
    )
    guided: bool = _define_setting(
        False, "Initialise the network as a dot product, the guide, which then samples hard negatives."
    )
    matched_share: float = _define_setting(
        0.1, "With the guide, the fraction of rows that the whole network scores.", limit=1
    )
    end_to_end_share: float = _define_setting(
        0.0, "Final fraction of guided training in which the whole network trains the embeddings.", limit=1
    )


@dataclass(frozen=True, kw_only=True)
class PathSettings:
    """Reasoner."""

    paths: bool = _define_setting(
        False, "Rank with the reasoner, which combines paths, similar entities and the model's scores."
    )
    path_hops: int = _define_setting(3, "Maximum path length, in edges.", minimum=1, limit=7)
    path_budget: int = _define_setting(
        6000, "Maximum paths followed per query and path length.", minimum=1, limit=10**7
    )
    path_shortlist: int = _define_setting(
        64, "The reranker scores twice this many candidates per query.", minimum=1
    )
    path_one_hop: bool = _define_setting(True, "Use direct edges between head and candidate as evidence.")
    all_facts: bool = _define_setting(
        False,
        "Also use the valid and test triples as evidence for predictions, never for a split's "
        "metrics. On by default, unless you or the data define the split.",
    )


@dataclass(frozen=True, kw_only=True)
class Config(
    PathSettings,
    RMCNNSettings,
    FusionSettings,
    NeighborSettings,
    NetworkSettings,
    ValidationSettings,
    TrainingSettings,
    RunSettings,
):
    """The settings of all groups. Presets for the model, the graph and the dataset override the defaults."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            _check_value(setting.name, getattr(self, setting.name), type(setting.default), setting.metadata)
        if self.link_share and self.batch_size == 1:
            raise PygkgeError("link_share needs a batch_size of at least 2")

    def replace_settings(self, settings: Mapping[str, Any]) -> Config:
        """Return a copy that is updated with the ``settings`` that are not ``None``."""
        return self.from_settings(merge_user_settings(asdict(self), settings, type(self)))

    @classmethod
    def create_subclass(cls, defaults: Mapping[str, Any]) -> type[Config]:
        """Return a subclass with a setting for each default that is a bool, a finite number or a string.

        A user's model may give another meaning to the name of a built-in model's setting, so such a setting
        is redefined without its limits. The settings of the trainer and the reasoner stay as they are.
        """
        shared = {f.name for group in SHARED_GROUPS for f in fields(group)}
        redefinable = {f.name: type(f.default) for f in fields(cls) if f.name not in shared}
        new_fields = []
        for name, value in defaults.items():
            if is_setting_value(value) and (name in redefinable or not hasattr(cls, name)):
                is_float = type(value) is int and redefinable.get(name) is float
                default = float(value) if is_float else value
                new_fields.append((name, type(default), _define_setting(default, "", minimum=-math.inf)))
        return (
            make_dataclass("Config", new_fields, bases=(cls,), frozen=True, kw_only=True)
            if new_fields
            else cls
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by value, since the class of :meth:`create_subclass` cannot be imported."""
        return restore_config, (asdict(self),)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Config:
        """Construct a config, and suggest the nearest name for an unknown setting."""
        names = [setting.name for setting in fields(cls)]
        for key in settings.keys() - names:
            if key in GRAPH_OPTIONS:
                raise PygkgeError(f"{key} is not a setting: give it as a flag, or in Python to load_graph")
            nearest = difflib.get_close_matches(str(key), names, 1)
            raise PygkgeError(
                f"unknown setting {key!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
            )
        return cls(**settings)


SETTING_GROUPS = Config.__bases__[::-1]
SHARED_GROUPS = (RunSettings, TrainingSettings, ValidationSettings, PathSettings)
"""The groups that do not belong to a model."""


def is_setting_value(value: object) -> bool:
    """Return whether ``value`` is a bool, a finite number or a string."""
    return type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def restore_config(settings: Mapping[str, Any]) -> Config:
    """Return the config that has exactly these ``settings``, including those of a user's model."""
    schema = Config if settings["model"] in MODEL_NAMES else Config.create_subclass(settings)
    return schema.from_settings(settings)


def _check_value(name: str, value: Any, value_type: type, constraints: Mapping[str, Any]) -> None:
    accepted_types = (int, float) if value_type is float else value_type
    if not isinstance(value, accepted_types) or isinstance(value, bool) != (value_type is bool):
        raise PygkgeError(f"{name} must be of type {value_type.__name__}, not {reprlib.repr(value)}")
    if constraints["choices"] and value not in constraints["choices"]:
        raise PygkgeError(f"{name} must be one of {', '.join(constraints['choices'])}, not {value!r}")
    if value_type in (int, float) and not constraints["minimum"] <= value < constraints["limit"]:
        upper = f" and below {constraints['limit']}" if constraints["limit"] < math.inf else ""
        raise PygkgeError(f"{name} must be at least {constraints['minimum']}{upper}, not {value!r}")


def _read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PygkgeError(f"cannot read the config {path}: {error}") from error


def merge_user_settings(
    config: ConfigSource, flags: Mapping[str, Any], schema: type[Config] = Config
) -> dict[str, Any]:
    """Return the validated settings of ``config``, overridden by the ``flags`` that are not ``None``."""
    if not isinstance(config, str | os.PathLike | Mapping | None):
        raise PygkgeError(f"config must be a TOML file or a dict, not a {type(config).__name__}")
    from_file = dict(config) if isinstance(config, Mapping) else _read_settings(config) if config else {}
    merged = from_file | {key: value for key, value in flags.items() if value is not None}
    merged = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in merged.items()}  # NumPy, torch.
    schema.from_settings(merged)
    return merged


def format_toml(settings: Mapping[str, Any]) -> str:
    """Return ``settings`` as a flat TOML document."""
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
