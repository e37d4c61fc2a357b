"""Calibrated probabilities and the estimated missing fraction, on graphs with missing facts."""

import random

import pytest
import torch

import pygkge
from benchmarks.probability import measure_run, remove_facts
from pygkge.reasoner.reranker.calibration import (
    MASKED_FRACTION,
    Calibration,
    CalibrationSamples,
    fit_calibration,
    fit_uniform_calibration,
)
from pygkge.reasoner.reranker.examples import Examples


@pytest.mark.parametrize("missing_fraction", [0.1, 0.3])
def test_the_fit_recovers_probabilities_from_positive_and_unlabelled_samples(missing_fraction):
    relation, true_logit = torch.randint(2, (20_000,)), 4 * torch.randn(20_000)
    missing_ratio = missing_fraction / (1 - missing_fraction) / MASKED_FRACTION
    odds = true_logit.exp()
    outcome = torch.stack([odds / missing_ratio, odds, torch.ones_like(odds)], 1).multinomial(1)[:, 0]
    logit = 0.7 * true_logit - 1.5 * relation
    calibration = fit_calibration(
        CalibrationSamples(relation, logit, outcome == 0, torch.ones(20_000)), torch.full((2,), torch.inf)
    )
    assert (calibration(logit, relation).sigmoid() - true_logit.sigmoid()).abs().mean() < 0.02
    assert calibration.get_missing_fraction() == pytest.approx(missing_fraction, abs=0.02)


@pytest.mark.parametrize("seed", range(8))
def test_the_fit_is_finite_and_monotone_whatever_the_hit_rates(seed):
    torch.manual_seed(seed)
    relation, logit = torch.randint(6, (1500,)), 5 * torch.randn(1500)
    hit_rate = torch.tensor([0.0, 1.0, *torch.rand(4)])[relation] * (logit > 3 * torch.randn(()))
    samples = CalibrationSamples(relation, logit, torch.rand(1500) < hit_rate, torch.ones(1500))
    calibration = fit_calibration(samples, torch.full((6,), torch.inf))
    assert (calibration(torch.linspace(-20, 20, 41), torch.arange(6)[:, None]).diff() > 0).all()


def test_without_samples_the_calibration_is_the_identity():
    empty = CalibrationSamples(*(torch.empty(0, dtype=dtype) for dtype in (int, float, bool, float)))
    calibration, logit = fit_calibration(empty, torch.full((3,), torch.inf)), torch.linspace(-9, 9, 6)
    assert calibration(logit, torch.arange(6)).equal(logit) and calibration.get_missing_fraction() is None


def test_probabilities_match_a_removed_tenth():
    kept, removed = remove_facts("demo", 0.1, seed=0)
    metrics = measure_run(pygkge.load(kept), kept, removed)
    assert metrics["first answers"] <= 0.05 and metrics["discover by relation"] <= 0.08
    assert metrics["missing fraction"] == pytest.approx(0.1, rel=0.25)


def test_a_larger_incompleteness_is_estimated():
    kept, _ = remove_facts("demo", 0.3, seed=0)
    assert pygkge.load(kept).missing_fraction == pytest.approx(0.3, rel=0.25)


def test_a_small_relation_with_certain_answers_gets_high_probabilities():
    rng = random.Random(1)
    edges = [(i, relation, rng.randrange(50)) for i in range(50) for relation in ("r", "s", "t")]
    facts = [(f"{copy}{h}", relation, f"{copy}{t}") for copy in "xy" for h, relation, t in edges if h != t]
    facts += [(f"x{i}", "same", f"y{i}") for i in range(5, 50)]
    discovered = pygkge.load(facts).discover("same", top=6)
    discovered, best_false = discovered[:5], discovered["probability"][5]
    assert set(zip(discovered["head"], discovered["tail"], strict=True)) == {
        (f"x{i}", f"y{i}") for i in range(5)
    }
    assert discovered["probability"].median() > 0.5 and discovered["probability"].min() > 5 * best_false


@pytest.mark.parametrize("has_error", [False, True])
def test_audit_warns_when_no_fact_is_contradicted(has_error, caplog):
    people = [(f"person{i}", i % 8) for i in range(120)]
    facts = [(person, "works_at", f"firm{town}") for person, town in people]
    facts += [(f"firm{town}", "based_in", f"town{town}") for town in range(8)]
    facts += [(person, "lives_in", f"town{town}") for person, town in people[12:]]
    facts.append(("person0", "lives_in", "town1" if has_error else "town0"))
    table = pygkge.load(facts).audit(top=2)
    assert ("nothing stands out" in caplog.text) != has_error
    assert not has_error or "person0" in set(table["head"])


def test_without_a_test_split_an_implied_missing_fact_has_high_probability():
    """Training labels the missing tenth as negatives, which must not halve the probabilities."""
    pairs = [(f"a{i}", f"b{i}") for i in range(600)]
    facts = [(a, "married_to", b) for a, b in pairs] + [(b, "married_to", a) for a, b in pairs[120:]]
    run = pygkge.train(pygkge.load_graph(facts, split=(0, 0)), dim=8, epochs=1, path_shortlist=4)
    discovered = run.discover(top=120)
    assert set(discovered["head"]) == {b for _, b in pairs[:120]}
    assert discovered["probability"].median() > 0.7


def test_uniform_calibration_recovers_the_slope_and_shift():
    expected, logits = torch.tensor([0.4, -0.3]), 2 * torch.randn(2000, 16) - 2
    is_answer = torch.rand(2000, 16) < Calibration.create_uniform(expected)(logits, torch.tensor(0)).sigmoid()
    zeros = torch.zeros(2000)
    examples = Examples(logits, is_answer, ~is_answer, zeros + 1, zeros, zeros)
    torch.testing.assert_close(fit_uniform_calibration(logits, examples), expected, atol=0.06, rtol=0)
