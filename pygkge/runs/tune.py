"""Hyperparameter search with Optuna, on the validation MRR."""

import os
import zlib
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from pygkge.config.resolve import resolve_config
from pygkge.config.schema import INSTANT, Config, ConfigSource, format_toml
from pygkge.data.load import load_graph
from pygkge.errors import PygkgeError, require_extra
from pygkge.files import check_replaceable, record_input, write_output_file
from pygkge.models import Model, get_argument_names, get_model_class, parse_model_settings
from pygkge.progress import log
from pygkge.runs import run_directory
from pygkge.runs.pipeline import initialize_model
from pygkge.training.trainer import DivergenceError, Trainer

COMMON_SPACE = {"lr": (1e-4, 0.3), "entity_lr_scale": (0.3, 30.0), "label_smoothing": (0.0, 0.3)}
EMBEDDING_MODEL_SPACE = {"n3": (1e-3, 0.3), "relation_loss": (0.0, 4.0)}
ARGUMENT_SPACE = {
    "input_dropout": (0.0, 0.5),
    "feature_dropout": (0.0, 0.5),
    "hidden_dropout": (0.0, 0.6),
    "filters": [8, 16, 32, 64],
    "hide": ["answers", "target", "mirror", "pair"],
    "neighbor_attention": [False, True],
    "head_size": [8, 16, 25, 32],
    "mlp_layers": [1, 2, 3],
}


def build_search_space(base_config: Config, cls: type[Model] | None = None) -> dict[str, Any]:
    """Map each setting to a list of choices, or to a range, which is logarithmic unless it starts at 0."""
    arguments = get_argument_names(cls or get_model_class(base_config.model))
    argument_space = {name: values for name, values in ARGUMENT_SPACE.items() if name in arguments}
    space = COMMON_SPACE | (argument_space or EMBEDDING_MODEL_SPACE)
    return {name: _widen_to_default(values, getattr(base_config, name)) for name, values in space.items()}


def _widen_to_default(values: Any, default: Any) -> Any:
    """Widen ``values`` to include ``default`` with a margin, except 0, which no log range can include."""
    if _contains_value(values, default) or not default:
        return values
    if isinstance(values, list):
        return sorted([*values, default])
    return min(values[0], default / 3), max(values[1], default * 3)


def tune(
    graph: Any,
    *,
    out: str | os.PathLike[str],
    trials: int = 20,
    model: str | type[Model] | None = None,
    config: ConfigSource = None,
    **settings: Any,
) -> Path:
    """Run Optuna until the study in ``out`` has ``trials`` trials; return the path of the best config.

    ``model`` is as in ``train``. The settings given stay fixed, and the first trial is the defaults.
    """
    with require_extra("tune", "tuning"):
        import optuna
        from optuna.storages.journal import JournalFileBackend
    fixed, cls = parse_model_settings(model, config, settings)
    graph = load_graph(graph, seed=fixed.get("seed", Config.seed))
    base_config = resolve_config(graph, fixed, cls)
    if base_config.model == INSTANT:
        raise PygkgeError("instant trains nothing, so it has nothing to tune")
    if len(graph.get_held_out_triples("valid")) == 0 or base_config.validations == 0:
        raise PygkgeError("tuning needs validation triples, and validations above 0")
    space = {
        name: values for name, values in build_search_space(base_config, cls).items() if name not in fixed
    }
    # The first trial does not sample a setting whose default is outside its range, and so keeps the default.
    default_values = {
        name: value
        for name, value in asdict(base_config).items()
        if name in space and _contains_value(space[name], value)
    }

    def objective(trial: optuna.Trial) -> float:
        sampled = {
            name: trial.suggest_categorical(name, values)
            if isinstance(values, list)
            else trial.suggest_float(name, *values, log=values[0] > 0)
            for name, values in space.items()
            if name in default_values or not trial.user_attrs.get("is_default")
        }
        job = run_directory.Job(resolve_config(graph, fixed | sampled, cls), graph)
        trainer = Trainer(initialize_model(job, cls or get_model_class(base_config.model)), graph, job.config)
        try:
            for record in trainer.epochs():
                if "valid_mrr" in record:
                    trial.report(record["valid_mrr"], record["epoch"])
                    if trial.should_prune():
                        raise optuna.TrialPruned
        except DivergenceError:
            raise optuna.TrialPruned from None
        log.info("trial %d: validation MRR %.4f", trial.number, trainer.get_summary()["valid_mrr"])
        return trainer.get_summary()["valid_mrr"]

    directory, states = run_directory.RunDirectory(out), optuna.trial.TrialState
    journal, best_file = directory.path / "study.jsonl", directory.path / "best.toml"
    if isinstance(config, str | os.PathLike):
        record_input(config)
    for path in (journal, best_file):
        check_replaceable(path)
    with directory.lock_for_writing(), torch.random.fork_rng(devices=[]), ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # This process is the only writer, so a lock of Optuna's is left over from an interruption.
        journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
        study = optuna.create_study(
            study_name="pygkge",
            storage=optuna.storages.JournalStorage(JournalFileBackend(str(journal))),
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_warmup_steps=base_config.epochs // 2),
            load_if_exists=True,
        )
        data = zlib.crc32(torch.cat([graph.train, graph.valid]).numpy().data)
        if (weight := graph.get_edge_values("weight", graph.train)) is not None:
            data = zlib.crc32(weight.numpy().data, data)
        fingerprint = {"data": data, **fixed, "device": None}
        if study.user_attrs.get("subject", fingerprint) != fingerprint:
            raise PygkgeError(
                f"{directory.path} holds a study of other data or settings; choose another --out"
            )
        choices = {name: tuple(values) for name, values in space.items() if isinstance(values, list)}
        for name, sampled in (pair for trial in study.trials for pair in trial.distributions.items()):
            if getattr(sampled, "choices", None) != choices.get(name):  # Optuna cannot change them.
                raise PygkgeError(f"{directory.path} searched other choices of {name}; choose another --out")
        study.set_user_attr("subject", fingerprint)
        study.sampler = optuna.samplers.TPESampler(
            seed=(base_config.seed + len(study.trials)) % 2**32, n_startup_trials=5
        )
        if not study.get_trials(states=(states.WAITING, states.COMPLETE, states.PRUNED)):
            study.enqueue_trial(default_values, user_attrs={"is_default": True})
        study.optimize(
            objective, max(0, trials - len(study.get_trials(states=(states.COMPLETE, states.PRUNED))))
        )
        if not study.get_trials(states=(states.COMPLETE,)):
            raise PygkgeError("no trial has finished; increase --trials")
        best = fixed | study.best_params  # Without a model, these override the default recipe.
        text = f"# Validation MRR {study.best_value:.4f}\n{format_toml(best)}"
        write_output_file(best_file, lambda path: path.write_text(text))
    return best_file


def _contains_value(values: Any, value: Any) -> bool:
    return value in values if isinstance(values, list) else values[0] <= value <= values[1]
