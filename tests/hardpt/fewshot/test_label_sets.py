"""The ensemble on sums of class vectors, whose true sets of labels are known."""

import numpy as np
import pytest
from scipy import optimize, sparse, special
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier

from hardpt_jax.fewshot import ensemble, predictors, set_stacking, suggest
from hardpt_jax.fewshot.ensemble import NAMES, SENTENCE, TrainingSet
from hardpt_jax.fewshot.label_kinds import MULTI_LABEL
from hardpt_jax.fewshot.learning_curve import learning_curve
from hardpt_jax.fewshot.predictors import ClassNames
from hardpt_jax.fewshot.stacking import Prior
from subsa_jax.experiments.benchmark.probe import logistic_regression

CENTRES = 4 * np.eye(6, 24)


def draw(count, seed, shares=(0.4, 0.3, 0.2, 0.2, 0.1, 0.1)):
    rng = np.random.default_rng(seed)
    labels = rng.random((count, 6)) < shares
    return labels @ CENTRES + rng.normal(size=(count, 24)), labels


TEST_VECTORS, TEST_LABELS = draw(1500, seed=9)


def training_set(vectors, labels, names=None):
    is_used = np.full(6, names is not None)
    return TrainingSet(
        features={SENTENCE: vectors},
        labels=labels,
        is_trusted=np.zeros(len(labels), bool),
        num_classes=6,
        names={SENTENCE: ClassNames(CENTRES if names is None else names, is_used)},
        unlabelled={SENTENCE: draw(200, seed=8)[0]},
    )


def f1(fit, average="micro"):
    guesses = ensemble.predict_labels(fit.ensemble, {SENTENCE: TEST_VECTORS})
    return f1_score(TEST_LABELS, guesses, average=average)


def test_the_stack_reaches_the_optimum_of_its_stated_posterior():
    rng = np.random.default_rng(0)
    logits = np.stack([*rng.normal(size=(2, 80, 5)), np.ones((80, 5))])
    labels = rng.random((80, 5)) < 0.85 * special.expit(3 * logits[0] - 2)
    is_trusted = np.arange(80) < 20
    prior = Prior(np.array([1.0, 0.1, -1.0]), np.array([1.0, 0.5, 2.0]), 1, 9)
    ratio = (labels.sum() + 1) / ((~labels).sum() + 5)

    def loss(params):
        *weights, rate = params
        p = special.expit(np.tensordot(weights, logits, 1))
        rates = np.where(is_trusted, 0, rate)[:, None]
        q = (1 - rates) * p + rates * ratio * (1 - p)
        penalty = np.sum(((weights - prior.mean) / prior.std) ** 2) / 2
        penalty -= np.log(rate) + 9 * np.log(1 - rate)
        return penalty - np.log(np.where(labels, q, 1 - q)).sum()

    bounds = [(0, None), (0, None), (None, None), (0.005, 0.3)]
    best = optimize.minimize(loss, [1, 0, 0, 0.1], bounds=bounds)
    stack = set_stacking.fit_stack(logits, labels, is_trusted, prior)
    np.testing.assert_allclose([*stack.weights, stack.noise_rate], best.x, atol=5e-3)
    assert stack.log_posterior == pytest.approx(-best.fun, abs=1e-3)


def test_mistakes_follow_bayes_rule():
    # One label in four is present, so a label is added at 0.1 * 2 / 5 = 0.04.
    labels = np.array([[True, False], [False, False]])
    mistakes = set_stacking.mistake_probs(np.zeros((2, 2)), labels, 0.1)
    wrong, missing = 0.04 / (0.04 + 0.9), 0.1 / (0.1 + 0.96)
    np.testing.assert_allclose(mistakes, [[wrong, missing], [missing, missing]])
    in_any = set_stacking.any_mistake_probs(mistakes)
    assert in_any[0] == pytest.approx(1 - (1 - wrong) * (1 - missing))
    trusted = set_stacking.true_class_probs(np.full((2, 2), 9), labels, np.zeros(2))
    np.testing.assert_array_equal(trusted, labels)


def test_probabilities_and_confidences_are_calibrated():
    fit = ensemble.fit_ensemble(training_set(*draw(300, seed=0)))
    logits = ensemble.predict_logits(fit.ensemble, {SENTENCE: TEST_VECTORS})
    probs = MULTI_LABEL.probs(logits)
    np.testing.assert_allclose(probs.mean(axis=0), TEST_LABELS.mean(axis=0), atol=0.04)
    is_right = (MULTI_LABEL.decide(probs) == TEST_LABELS).all(axis=1)
    confidences = MULTI_LABEL.confidences(probs)
    assert confidences.mean() == pytest.approx(is_right.mean(), abs=0.06)
    assert roc_auc_score(is_right, confidences) > 0.75
    is_empty = ~TEST_LABELS.any(axis=1)
    assert np.mean(probs[is_empty].max(axis=1) < 0.5) > 0.6


@pytest.mark.parametrize("block_rows", [3000, 120])
def test_wrong_and_missing_labels_are_found_and_discounted(monkeypatch, block_rows):
    monkeypatch.setattr(ensemble, "_BLOCK_ROWS", block_rows)
    vectors, labels = draw(240, seed=0)
    is_flipped = np.random.default_rng(1).random(labels.shape) < 0.05
    noisy = labels ^ is_flipped
    fit = ensemble.fit_ensemble(training_set(vectors, noisy))
    regression = OneVsRestClassifier(logistic_regression(100)).fit(vectors, noisy)
    guesses = regression.predict(TEST_VECTORS)
    assert f1(fit) > f1_score(TEST_LABELS, guesses, average="micro")
    mistakes = set_stacking.mistake_probs(fit.left_out_logits, noisy, fit.noise_rate)
    assert roc_auc_score(is_flipped.ravel(), mistakes.ravel()) > 0.93


@pytest.mark.parametrize("count", [0, 60])
def test_a_class_with_no_rows_is_found_by_its_name(count):
    vectors, labels = draw(count, 0, shares=(0.4, 0.3, 0.2, 0.2, 0.1, 0))
    fit = ensemble.fit_ensemble(training_set(vectors, labels, CENTRES))
    assert f1(fit, average=None).min() > 0.5


def test_meaningless_names_do_no_harm():
    names = np.random.default_rng(3).normal(size=CENTRES.shape)
    misnamed = ensemble.fit_ensemble(training_set(*draw(40, 0), names))
    assert (SENTENCE, NAMES) not in misnamed.weights
    assert f1(misnamed) == f1(ensemble.fit_ensemble(training_set(*draw(40, 0))))


def test_a_name_matches_by_the_ngrams_that_set_it_apart():
    ngrams = sparse.csr_array(np.array([[1.0, 3, 4, 0], [1, 0, 0, 2], [1, 1, 0, 0]]))
    predictor = predictors.shared_ngrams(ClassNames(ngrams, np.arange(3) < 2))
    expected = [[0, 0.6, 0.8, 0], [0, 0, 0, 1], [0, 0, 0, 0]]
    np.testing.assert_allclose(predictor.coefs.T, expected)


def test_the_learning_curve_ends_near_the_micro_f1_of_new_rows():
    data = training_set(*draw(96, seed=0))
    fit = ensemble.fit_ensemble(data)
    curve = learning_curve(data, fit)
    first, *_, last = curve.points
    assert (first.labels, last.labels) == (12, 96)
    assert first.accuracy < last.low < f1(fit) < last.high
    assert "of micro-F1" in curve.sentence


def test_a_row_stands_for_its_rarest_class_when_rare_classes_are_sought():
    labels = np.zeros((4, 6), bool)
    labels[[0, 1, 1, 3, 3], [0, 0, 1, 0, 2]] = True
    vectors = np.arange(4.0)[:, None] * np.ones(24)
    found, classes = suggest.class_examples(training_set(vectors, labels))
    assert (found[:, 0].tolist(), classes.tolist()) == ([0, 1, 3], [0, 1, 2])
