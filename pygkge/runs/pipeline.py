"""The steps from a job to a finished run: train, fit the reasoner, evaluate, calibrate and save."""

import time
from contextlib import ExitStack

import torch

from pygkge.config.edge_masking import holds_out_unlinked_pairs
from pygkge.data.graph import Graph
from pygkge.evaluation.metrics import evaluate_split
from pygkge.models import Model, build_model
from pygkge.progress import is_first_process, log
from pygkge.reasoner.fit import refit_without_node_features, split_validation
from pygkge.reasoner.reranker.edge_stage import uses_edge_features
from pygkge.reasoner.reranker.finetune import MIN_ANSWERS
from pygkge.runs import run_directory
from pygkge.runs.run import Run, fit_remaining_stages
from pygkge.training.distributed import World, join_process_group
from pygkge.training.hardware import check_memory, choose_device
from pygkge.training.recorder import Recorder, import_summary_writer
from pygkge.training.trainer import DivergenceError, Trainer, seed_torch
from pygkge.training.weighted_pooling import validate_weighted_pooling

NO_METRICS = "there are no held-out test triples, so there are no metrics"


def initialize_model(
    job: run_directory.Job, cls: type[Model], encoder: torch.nn.Module | None = None
) -> Model:
    """Return the job's model on its device, with seeded initial weights."""
    config, graph = job.config, job.graph
    device = choose_device(config.device)
    check_memory(config, graph.num_entities, graph.num_relations, device)
    seed_torch(config.seed)
    return build_model(cls, config, graph, job.neighbor_edges, encoder).to(device)


def execute_job(
    job: run_directory.Job,
    cls: type[Model],
    directory: run_directory.RunDirectory | None,
    resuming: bool = False,
    initial_state: run_directory.TensorGroups | None = None,
    encoder: torch.nn.Module | None = None,
) -> Run:
    """Train and evaluate a model of class ``cls``, and save the run in ``directory`` if given.

    ``initial_state`` replaces the random initial weights. Under ``torchrun``, only rank 0 fits the reasoner
    and writes.
    """
    config, device = job.config, choose_device(job.config.device)
    if config.tensorboard:
        import_summary_writer()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        world = stack.enter_context(join_process_group(device))
        trainer = Trainer(initialize_model(job, cls, encoder), job.graph, config, world)
        output = directory if world.rank == 0 else None
        if output:
            if not resuming:
                output.check_unused()
            stack.enter_context(output.lock_for_writing())
            if not resuming:
                output.create(job, initial_state, encoder=None if encoder is None else type(encoder).__name__)
        if initial_state:
            trainer.restore(initial_state, [])
        is_trained = resuming and directory is not None and _restore_trainer(trainer, directory)
        log.info("%s on %r, %s", config.model, job.graph, device)
        if not is_trained:
            _train_model(trainer, output)
        trainer.model.zero_grad()
        trainer.model.detach_encoder()
        run = Run(job, trainer.model.eval(), trainer.history, trainer.get_summary())
        if encoder is not None:
            run.metrics["encoder"] = type(encoder).__name__
        del trainer  # Frees the optimiser's state.
        is_kept = validate_weighted_pooling(run.model_scorer.model, job.graph, config.valid_triples)
        if is_kept is not None:
            run.metrics["weighted_pooling"] = is_kept
        evaluate_run(run, world)
        if output:
            run.finish(output, fit_remaining_stages(run))
    return run


def _restore_trainer(trainer: Trainer, directory: run_directory.RunDirectory) -> bool:
    """Restore the latest saved weights, if any, and return whether training has finished."""
    is_final = directory.has_file(run_directory.MODEL)
    name = run_directory.MODEL if is_final else run_directory.CHECKPOINT
    if directory.has_file(name):
        groups, metadata = directory.read_tensors(name)
        with directory.translate_read_errors(name):
            history = (
                directory.read_history()
                if is_final and directory.has_file(run_directory.HISTORY)
                else metadata.get("history", [])
            )
            trainer.restore(groups, history)
    return is_final


def _train_model(trainer: Trainer, output: run_directory.RunDirectory | None) -> None:
    recorder = Recorder(output, trainer) if output else None
    try:
        for record in trainer.epochs():
            if recorder:
                recorder.on_epoch_end(record)
            if "valid_mrr" in record:
                log.info("epoch %(epoch)d: loss %(loss).4f, validation MRR %(valid_mrr).4f", record)
    except DivergenceError as error:
        if output:
            output.record_failure(str(error))
        raise


def execute_instant_job(
    job: run_directory.Job, directory: run_directory.RunDirectory | None, resuming: bool = False
) -> Run:
    """Build and evaluate an ``instant`` run. It has no checkpoints, so it is written only at the end."""
    if directory and not resuming:
        directory.check_unused()
    run, start_time = Run(job, None), time.perf_counter()
    log.info("instant on %r", job.graph)
    _warn_about_unused_node_features(job.graph)
    fit_reasoner_and_record(run)
    run.metrics["train_seconds"] = round(time.perf_counter() - start_time, 3)
    rank_test_split(run)
    if directory and is_first_process():
        reasoner_tensors = fit_remaining_stages(run)
        with directory.lock_for_writing():
            if not resuming:
                directory.create(job)
            run.finish(directory, reasoner_tensors)
    return run


def evaluate_run(run: Run, world: World) -> None:
    """Rank the test split with a trained model, and then with the reasoner if ``paths`` is set."""
    if len(run.graph.get_held_out_triples("test")):
        run.metrics["test"] = evaluate_split(run.model_scorer, run.graph, "test", world.is_distributed)
    if world.rank == 0 and run.config.paths:
        fit_reasoner_and_record(run)
        rank_test_split(run)
    elif "test" not in run.metrics:
        log.info(NO_METRICS)
    if not run.config.paths and "encoder" not in run.metrics:
        _warn_about_unused_node_features(run.graph)


def _warn_about_unused_node_features(graph: Graph) -> None:
    if graph.text or graph.attributes:
        log.warning("only a trained model with --paths, as in the default recipe, uses text and attributes")


def rank_test_split(run: Run) -> None:
    """Rank the test split with the reasoner. Existing test metrics move to ``metrics["model_alone"]``."""
    if "test" in run.metrics:
        run.metrics["model_alone"] = {"test": run.metrics["test"]}
    if len(run.graph.get_held_out_triples("test")):
        run.metrics["test"] = run.evaluate("test")
        if run.reasoner.node_sources:
            structure_only = refit_without_node_features(run.reasoner, run.model_scorer)
            run.metrics["without_node_data"] = {"test": evaluate_split(structure_only, run.graph, "test")}
    else:
        log.info(NO_METRICS)


def fit_reasoner_and_record(run: Run) -> None:
    """Fit the run's reasoner, and record in ``metrics["paths"]`` and the log what it was fitted on."""
    graph, start_time = run.graph, time.perf_counter()
    has_stacking = run.reasoner.stacking is not None
    run.metrics["paths"] = {
        "mixer_fitted_on": "valid" if has_stacking else None,
        "fitted_triples": len(split_validation(graph)[0]) if has_stacking else 0,
        "node_data": [data.name for data in run.reasoner.node_sources],
        "fit_seconds": round(time.perf_counter() - start_time, 3),
    }
    if run.reasoner.evidence.edge_feature_count and run.config.paths:
        run.metrics["paths"]["edge_features"] = uses_edge_features(run.reasoner)
    if run.model is not None and not has_stacking:
        has_enough = len(split_validation(graph)[0]) >= MIN_ANSWERS
        reason = "validation did not" if has_enough else "there are too few validation triples to"
        log.info("%s show that the model helps, so the reasoner ranks without it", reason)
    if run.merges_splits:
        log.info("the metrics use only train as evidence; predictions use all facts")
        if run.model is not None:
            run.metrics["paths"]["answers_use_model"] = run.answering_reasoner.model is not None
    if has_stacking and run.config.path_one_hop and holds_out_unlinked_pairs(graph):
        log.info(
            "this split holds out only pairs that train does not link, and the reasoner learns that from "
            "validation; --no-path-one-hop gives the result without direct edges"
        )
