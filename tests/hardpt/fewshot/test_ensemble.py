"""The ensemble on clusters of vectors, whose true classes are known."""

import numpy as np
import pytest

from hardpt_jax.fewshot import ensemble
from hardpt_jax.fewshot.ensemble import MASK, NAMES, SENTENCE, TrainingSet
from hardpt_jax.fewshot.familiarity import fit_familiarity
from hardpt_jax.fewshot.learning_curve import CurvePoint, LearningCurve, learning_curve
from hardpt_jax.fewshot.model import join_probs
from hardpt_jax.fewshot.predictors import ClassNames
from subsa_jax.experiments.benchmark.probe import logistic_regression

CENTRES = 3 * np.eye(4, 24)


def draw(count, seed, classes=4):
    labels = np.arange(count) % classes
    return CENTRES[labels] + np.random.default_rng(seed).normal(
        size=(count, 24)
    ), labels


def training_set(vectors, labels, names=None):
    names = ClassNames(
        CENTRES if names is None else names, np.full(4, names is not None)
    )
    return TrainingSet(
        features={SENTENCE: vectors},
        labels=labels,
        is_trusted=np.zeros(len(labels), bool),
        num_classes=4,
        names={SENTENCE: names},
        unlabelled={SENTENCE: draw(200, seed=8)[0]},
    )


def recalls(fit):
    vectors, labels = draw(800, seed=9)
    guesses = ensemble.predict_logits(fit.ensemble, {SENTENCE: vectors}).argmax(axis=1)
    return (guesses == labels).reshape(-1, 4).mean(axis=0)


@pytest.mark.parametrize("block_rows", [3000, 70])
def test_wrong_labels_are_discounted_in_one_block_or_several(monkeypatch, block_rows):
    monkeypatch.setattr(ensemble, "_BLOCK_ROWS", block_rows)
    vectors, labels = draw(200, seed=0)
    shifts = np.random.default_rng(0).integers(1, 4, 200)
    noisy = np.where(np.arange(200) < 50, (labels + shifts) % 4, labels)
    fit = ensemble.fit_ensemble(training_set(vectors, noisy))
    regression = logistic_regression(100).fit(vectors, noisy)
    assert recalls(fit).mean() > max(0.9, regression.score(*draw(800, seed=9)) + 0.05)
    assert fit.noise_rate == pytest.approx(0.25, abs=0.1)
    assert np.mean(fit.revised_logits.argmax(axis=1)[:50] == labels[:50]) > 0.85


@pytest.mark.parametrize("count", [0, 60])
def test_a_class_with_no_rows_is_found_by_its_name(count):
    fit = ensemble.fit_ensemble(training_set(*draw(count, 0, classes=3), CENTRES))
    assert recalls(fit).min() > 0.7


def test_names_that_the_labels_contradict_do_no_harm():
    misnamed = ensemble.fit_ensemble(training_set(*draw(40, 0), np.roll(CENTRES, 1, 0)))
    unnamed = ensemble.fit_ensemble(training_set(*draw(40, 0)))
    assert (SENTENCE, NAMES) not in misnamed.weights
    np.testing.assert_array_equal(recalls(misnamed), recalls(unnamed))


def test_an_optional_view_is_kept_only_if_it_helps():
    labels = np.arange(96) % 12
    noise, signal = np.random.default_rng(0).normal(size=(2, 96, 24))
    signal += 4 * np.eye(24)[labels]
    no_names = {SENTENCE: ClassNames(np.eye(12, 24), np.zeros(12, bool))}
    for sentence, mask in ((signal, noise), (noise, signal)):
        views = {SENTENCE: sentence, MASK: mask}
        data = TrainingSet(views, labels, np.zeros(96, bool), 12, no_names, {})
        fit = ensemble.fit_ensemble(data, optional=[MASK])
        assert (MASK in fit.ensemble.transforms) == (mask is signal)


def test_vectors_unlike_any_labelled_one_are_not_trusted():
    gibberish = 5 * np.eye(1, 24, 9) + CENTRES[0]
    familiarity = fit_familiarity(training_set(*draw(80, seed=0)), 0.075, gibberish)
    assert np.median(familiarity(draw(100, seed=1)[0])) == pytest.approx(0.9, abs=0.03)
    assert familiarity(-CENTRES.sum(axis=0, keepdims=True)) < 0.1
    assert familiarity(gibberish) < 0.1


def test_a_class_that_the_tuned_model_lacks_keeps_its_probability():
    joined = join_probs(np.array([[0.2, 0.6, 0.2]]), np.array([[1.0, 0.0]]), [0, 2])
    np.testing.assert_allclose(joined, [[0.3, 0.6, 0.1]])


@pytest.mark.parametrize("has_test_rows", [False, True])
def test_the_learning_curve_covers_what_fresh_draws_of_each_size_score(has_test_rows):
    vectors, labels = draw(800, seed=9)
    test = ({SENTENCE: vectors}, labels) if has_test_rows else None
    data = training_set(*draw(64, seed=0))
    curve = learning_curve(data, ensemble.fit_ensemble(data), test)
    assert [point.labels for point in curve.points] == [8, 16, 32, 64]
    for point in [*curve.points[1:], curve.forecast]:
        fits = (
            ensemble.fit_ensemble(training_set(*draw(point.labels, s))) for s in (1, 2)
        )
        truth = np.mean([recalls(fit).mean() for fit in fits])
        assert point.low - 0.04 < truth < point.high + 0.04
    assert curve.points[0].accuracy < curve.points[-1].accuracy - 0.05


def test_the_forecast_is_put_in_words():
    now = CurvePoint(100, 0.8, 0.7, 0.9)
    gaining = LearningCurve([now], (0.03, 0, 0.07))
    assert gaining.forecast == pytest.approx((200, 0.83, 0.7, 0.97))
    assert (
        "to 200 would likely add about 3 points of accuracy (from 0 to 7)"
        in gaining.sentence
    )
    assert "you can stop" in LearningCurve([now], (0.004, 0, 0.01)).sentence
