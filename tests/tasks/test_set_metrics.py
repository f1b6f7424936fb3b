"""The scores of predicted sets of labels, against scikit-learn and worked values."""

import numpy as np
import pytest
from sklearn import metrics

from subsa_jax.tasks.set_metrics import count_pairs, score_sets


def noisy_sets(seed, num_rows):
    rng = np.random.default_rng(seed)
    truths = rng.random((num_rows, 4)) < [0.5, 0.3, 0.1, 0.1]
    return truths, truths ^ (rng.random(truths.shape) < 0.1)


def test_scores_match_scikit_learn():
    truths, predictions = noisy_sets(0, 200)
    # A fifth class is neither true nor predicted, and so is not in the mean.
    scores = score_sets(count_pairs(truths, predictions), 5)
    for average, score in (("micro", scores.micro_f1), ("macro", scores.macro_f1)):
        expected = metrics.f1_score(truths, predictions, average=average)
        assert score.low < score.value == pytest.approx(expected)
        assert score.value < score.high
    assert scores.exact_match.value == metrics.accuracy_score(truths, predictions)
    expected = metrics.precision_recall_fscore_support(
        truths, predictions, average=None
    )
    np.testing.assert_allclose(np.array(scores.by_class)[:, :4], expected)
    assert np.isnan(scores.by_class.f1[4])


def test_the_interval_is_as_wide_as_the_spread_over_fresh_samples():
    samples = (noisy_sets(seed, 200) for seed in range(300))
    values = [2 * (t & p).sum() / (t.sum() + p.sum()) for t, p in samples]
    score = score_sets(count_pairs(*noisy_sets(0, 200)), 4).micro_f1
    assert score.high - score.low == pytest.approx(3.92 * np.std(values), rel=0.2)


def test_a_label_that_is_no_class_is_missed_and_empty_sets_match():
    empty = frozenset()
    pairs = {(frozenset({0, "new"}), frozenset({0})): 1, (empty, empty): 3}
    scores = score_sets(pairs, 2)
    assert [score.value for score in scores[:3]] == pytest.approx([2 / 3, 0.5, 0.75])
    # Three right rows prove little: Wilson's lower bound is n / (n + 1.96²).
    perfect = score_sets({(empty, empty): 3}, 2).micro_f1
    assert perfect == pytest.approx((1, 3 / (3 + 1.96**2), 1), abs=1e-4)
