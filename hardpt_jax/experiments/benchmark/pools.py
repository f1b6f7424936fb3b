"""The pools, baseline and scores that the suites for `hardpt fit` share."""

import random
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import hardpt_jax
from hardpt_jax.data.examples import parse_examples
from hardpt_jax.experiments import sampling
from hardpt_jax.fewshot.ensemble import SENTENCE
from hardpt_jax.fewshot.features import sentence_readers
from subsa_jax.data.identity import Text
from subsa_jax.experiments.benchmark.probe import logistic_regression
from subsa_jax.models.encoders.sentence import load_encoder
from subsa_jax.models.hub import DEFAULT_ENCODER
from subsa_jax.models.reading import ReadingOptions
from subsa_jax.tasks.metrics import accuracy, precision_recall_f1
from subsa_jax.tasks.splits import TaskRow

POOL_ROWS, BUDGET = 2000, 100
ENCODER = DEFAULT_ENCODER
_INVERSE_PENALTY = 100


class Rows(NamedTuple):
    """Texts, and the name of each one's class."""

    texts: list[Text]
    labels: list[str]

    def take(self, indices: Sequence[int] | np.ndarray) -> "Rows":
        """Returns the rows at these indices."""
        return Rows([self.texts[i] for i in indices], [self.labels[i] for i in indices])


class Problem(NamedTuple):
    """A pool from a set's training split, with the set's test rows and classes."""

    pool: Rows
    test: Rows
    classes: list[str]

    def score(self, predictions: Sequence[str] | np.ndarray) -> list[float]:
        """Returns the accuracy and the macro-F1 on the test rows, in percent."""
        truths, guesses = self.test.labels, [str(label) for label in predictions]
        _, _, f1, _ = precision_recall_f1(
            truths, guesses, labels=sorted({*truths}), average="macro", zero_division=0
        )
        return [100 * accuracy(truths, guesses).value, 100 * float(f1)]


def draw_problem(name: str, tasks: Path, data_dir: str, seed: int) -> Problem:
    """Draws a pool of distinct texts."""
    splits = sampling.read_set(name, tasks, data_dir)
    distinct = list({row.text: row for row in splits.train}.values())
    pool = random.Random(seed).sample(distinct, min(POOL_ROWS, len(distinct)))

    def to_rows(rows: Sequence[TaskRow]) -> Rows:
        return Rows([r.text for r in rows], [splits.classes[r.label] for r in rows])

    return Problem(to_rows(pool), to_rows(splits.test), list(splits.classes))


def draw_labelled(
    name: str, tasks: Path, data_dir: str, num_seeds: int, max_test_rows: int = 10**9
) -> list[Problem]:
    """Returns a problem for each seed, whose pool is just the rows to be labelled."""
    draws = [draw_problem(name, tasks, data_dir, seed) for seed in range(num_seeds)]
    order = np.random.default_rng(0).permutation(len(draws[0].test.texts))
    test = draws[0].test.take(order[:max_test_rows])
    return [
        Problem(Rows(pool.texts[:BUDGET], pool.labels[:BUDGET]), test, classes)
        for pool, _, classes in draws
    ]


def corrupt(
    rows: Rows, classes: list[str], share: float, seed: int
) -> tuple[Rows, list[bool]]:
    """Gives a share of the rows another class, and also returns which."""
    numbered = [TaskRow((), classes.index(label)) for label in rows.labels]
    noisy, is_wrong = sampling.corrupt_labels(numbered, len(classes), share, seed)
    return Rows(rows.texts, [classes[row.label] for row in noisy]), is_wrong


def embed(
    texts: Sequence[Text], encoder: str = "", reading: ReadingOptions = ReadingOptions()
) -> np.ndarray:
    """Returns an encoder's embeddings, from the cache that fits also use."""
    readers = sentence_readers(load_encoder(encoder or ENCODER, reading))
    return readers.features(parse_examples(texts, None), [SENTENCE])[SENTENCE]


def fit_accuracy(problem: Problem, **options: Any) -> float:
    """Scores the few-label learner, with the whole pool labelled."""
    model = hardpt_jax.FewShotClassifier(problem.classes, **options).fit(*problem.pool)
    return problem.score(model.predict(problem.test.texts))[0]


def regression_accuracy(
    problem: Problem, encoder: str, reading: ReadingOptions = ReadingOptions()
) -> float:
    """Scores the regression in the same way."""
    pool, test, _ = problem
    vectors, test_vectors = (embed(x.texts, encoder, reading) for x in (pool, test))
    return problem.score(regression_predictions(vectors, pool.labels, test_vectors))[0]


def baseline_regression() -> Any:
    """Returns the unfitted logistic regression that the suites compare with."""
    return logistic_regression(_INVERSE_PENALTY, max_iter=1000)


def regression_predictions(
    vectors: np.ndarray, labels: Sequence[str], test_vectors: np.ndarray
) -> Sequence[str]:
    """Predicts with scikit-learn's logistic regression, as most people would."""
    from threadpoolctl import threadpool_limits

    if len(set(labels)) == 1:
        return [labels[0]] * len(test_vectors)
    regression = baseline_regression()
    with threadpool_limits(1, user_api="blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        return regression.fit(vectors, labels).predict(test_vectors)
