"""Triple classification: AUCs, thresholds and known negatives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score

import pygkge
from pygkge.data.build import set_negatives
from pygkge.evaluation.classification import (
    LabeledScores,
    compute_auc,
    compute_classification_metrics,
    find_best_threshold,
)

ROLES = ["head", "relation", "tail"]


@pytest.mark.parametrize("levels", [1, 4, 1000])
def test_aucs_and_thresholds_agree_with_scikit_learn(levels):
    is_true = torch.rand(200) < 0.3
    score = (torch.randint(levels, (200,)) + is_true * (levels // 3)).float()
    expected = {"auroc": roc_auc_score(is_true, score), "auprc": average_precision_score(is_true, score)}
    assert compute_auc(score, is_true) == pytest.approx(expected)
    best = max(accuracy_score(is_true, score > threshold) for threshold in [-1, *score.unique()])
    assert accuracy_score(is_true, score > find_best_threshold(score, is_true)) == best


def test_per_relation_thresholds_come_from_validation():
    relation, is_true = torch.arange(40) // 20, torch.arange(40) % 2 == 0
    valid = LabeledScores(relation, is_true + 10.0 * relation, is_true)
    assert compute_classification_metrics(valid, valid)["accuracy"] == 1
    assert compute_classification_metrics(valid._replace(score=valid.score + 2), valid)["accuracy"] == 0.5


def test_known_negatives_are_classified_from_a_split_or_from_labeled_rows(demo):
    swapped = {name: demo.get_split(name).clone() for name in ("valid", "test")}
    for part in swapped.values():
        part[:, 0] = part[:, 0].roll(1)
    graph = set_negatives(demo, swapped)
    run = pygkge.train(graph, "instant")
    actual = run.metrics["test"]["classification"]
    table = pd.DataFrame(graph.decode(torch.cat([graph.test, graph.negatives["test"]])), columns=ROLES)
    table["label"] = np.arange(len(table)) < len(graph.test)
    probability = run.score_table(table)["probability"]
    assert actual["auroc"] == pytest.approx(roc_auc_score(table["label"], probability), abs=1e-3)
    assert actual["accuracy"] > 0.85
    assert run.evaluate(triples=table)["classification"] == actual
    assert "accuracy" not in run.evaluate("valid")["classification"]


def test_negatives_of_one_file_are_divided_between_validation_and_test(model_only_run, demo):
    false = demo.test.flip(1)[~demo.known.contains(*demo.test.flip(1).T)][:100]
    graph = replace(demo, negatives=demo.negatives | {"train": false})
    actual = pygkge.evaluate(model_only_run.model, graph)["classification"]
    assert actual["false"] == 50 and "accuracy" in actual
