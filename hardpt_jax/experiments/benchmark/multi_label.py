"""Measures the learner and the audit on rows that have several labels."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hardpt_jax
import subsa_jax
from hardpt_jax.experiments.benchmark import pools
from hardpt_jax.experiments.benchmark.config import HardPTBenchmarkConfig
from hardpt_jax.experiments.benchmark.trust import calibration_error
from hardpt_jax.fewshot.label_kinds import MULTI_LABEL
from hardpt_jax.fewshot.set_stacking import LabelSets, Probs
from subsa_jax.data import label_sets
from subsa_jax.data.formats.base import TableOptions
from subsa_jax.data.identity import Text
from subsa_jax.data.labelled import read_examples
from subsa_jax.experiments.benchmark.runner import Runner, SuiteReport
from subsa_jax.experiments.results.comparison import format_mean_std
from subsa_jax.experiments.results.markdown import MarkdownTable
from subsa_jax.experiments.results.records import Case, Record
from subsa_jax.experiments.results.statistics import auroc
from subsa_jax.tasks.set_metrics import count_pairs, score_sets

BUDGET, _ROUND = 200, 40
_SIZES = 20, 50, BUDGET, 1000
_WRONG_SHARE = 0.1
_AUDIT = "Audit's AUROC"
_NOTE = (
    "The regression is scikit-learn's, one against the rest with C = 100, on the same "
    "rows' sentence embeddings. The calibration error is that of the confidence in a "
    "row's whole set. A corrupted row has a label removed, added or replaced. ± is the "
    "standard deviation over the seeds."
)

Scores = dict[str, float]


class _Rows(NamedTuple):
    texts: list[Text]
    labels: LabelSets

    def take(self, rows: Sequence[int] | np.ndarray) -> "_Rows":
        return _Rows([self.texts[row] for row in rows], self.labels[list(rows)])


def run(runner: Runner[HardPTBenchmarkConfig]) -> None:
    """Measures each set. Its seeds share a process, and so the texts' vectors."""
    for name in runner.config.multi_label_sets:
        case = Case("multi_label", name, pools.POOL_ROWS, 0, BUDGET)
        runner.measure_in_subprocess(case, f"{runner.config.seeds} seeds", _measure)


def _measure(
    config: HardPTBenchmarkConfig, tasks: Path, case: Case, contender: str
) -> Record:
    start = time.perf_counter()
    train, test, classes = _read_set(Path(config.data_dir, case.work))
    seeds = []
    for seed in range(config.seeds):
        order = np.random.default_rng(seed).permutation(len(train.texts))
        pool = train.take(order[: pools.POOL_ROWS])
        seeds.append(_scores(pool, test, classes, config.model, seed))
    return Record(case, contender, [time.perf_counter() - start], {"seeds": seeds})


def _read_set(folder: Path) -> tuple[_Rows, _Rows, list[str]]:
    """Returns the training rows, the test rows and the classes of both."""
    splits = [
        read_examples([f"{folder}/{name}.*"], TableOptions(), "label", multi_label=True)
        for name in ("train", "test")
    ]
    sets = [list(map(label_sets.split, split.keys)) for split in splits]
    classes = sorted({name for rows in sets for labels in rows for name in labels})
    train, test = (
        _Rows(split.texts, np.array([np.isin(classes, labels) for labels in rows]))
        for split, rows in zip(splits, sets, strict=True)
    )
    return train, test, classes


def _scores(
    pool: _Rows, test: _Rows, classes: list[str], model: str, seed: int
) -> dict[str, Scores]:
    """Returns the scores of each learner, way of picking and number of labels."""
    classifier = hardpt_jax.FewShotClassifier(
        classes, multi_label=True, encoder=pools.ENCODER, model=model, seed=seed
    )

    def fit(rows: _Rows) -> Scores:
        classifier.fit(*rows, unlabelled=pool.texts)
        return _score(test.labels, classifier.predict_proba(test.texts))

    def compare(picked: str, rows: _Rows) -> dict[str, Scores]:
        return {
            f"regression, {picked}": _score(test.labels, _regression(rows, test.texts)),
            f"fit, {picked}": fit(rows),
        }

    scores = {"fit, names alone": fit(pool.take([]))}
    picks: list[int] = []
    while len(picks) < BUDGET:
        picks += classifier.suggest(pool.texts, _ROUND).tolist()
        classifier.fit(*pool.take(picks), unlabelled=pool.texts)
    scores |= compare(f"{len(picks)} by rounds of suggest", pool.take(picks))
    cover = subsa_jax.select(pools.embed(pool.texts), BUDGET, "cover").indices
    scores |= compare(f"{BUDGET} by cover", pool.take(cover))
    for size in (size for size in _SIZES if size <= len(pool.texts)):
        scores |= compare(f"{size:,} random", pool.take(range(size)))

    texts, labels = pool.take(range(BUDGET))
    noisy = corrupt(labels, _WRONG_SHARE, seed)
    picked = f"{BUDGET} random, a tenth corrupted"
    scores |= compare(picked, _Rows(texts, noisy))
    names = [MULTI_LABEL.name(row, classes) for row in noisy]
    audit = hardpt_jax.audit(
        texts, names, multi_label=True, encoder=pools.ENCODER, model=model
    )
    is_corrupted = np.any(noisy != labels, axis=1)
    scores[f"fit, {picked}"][_AUDIT] = 100 * auroc(audit.suspicions, is_corrupted)
    return scores


def corrupt(labels: LabelSets, share: float, seed: int) -> LabelSets:
    """Removes, adds or replaces one label, with equal chances, on a share of rows."""
    rng, noisy = np.random.default_rng(seed), labels.copy()
    for row in rng.permutation(len(labels))[: round(share * len(labels))]:
        sides = [np.flatnonzero(labels[row] == is_present) for is_present in (1, 0)]
        choices = [rng.choice(side) for side in sides if len(side)]
        changes = [choices[:1], choices[-1:], choices]
        noisy[row, changes[rng.integers(len(changes))]] ^= True
    return noisy


def _regression(rows: _Rows, texts: Sequence[Text]) -> Probs:
    from sklearn.multiclass import OneVsRestClassifier
    from threadpoolctl import threadpool_limits

    regression = pools.baseline_regression()
    with threadpool_limits(1, user_api="blas"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Label .* is present in all training")
        fitted = OneVsRestClassifier(regression).fit(
            pools.embed(rows.texts), rows.labels
        )
    return fitted.predict_proba(pools.embed(texts))


def _score(truths: LabelSets, probs: Probs) -> Scores:
    guesses = MULTI_LABEL.decide(probs)
    micro, macro, exact, *_ = score_sets(count_pairs(truths, guesses), truths.shape[1])
    is_right = np.all(guesses == truths, axis=1)
    error = calibration_error(MULTI_LABEL.confidences(probs), is_right)
    return {
        "Micro-F1": 100 * micro.value,
        "Macro-F1": 100 * macro.value,
        "Exact match": 100 * exact.value,
        "Calibration error": 100 * error,
    }


def report(records: Sequence[Record]) -> SuiteReport:
    """Tabulates each set's scores over its seeds."""
    tables = []
    for record in (r for r in records if r.contender == records[-1].contender):
        seeds = record.values["seeds"]
        rows = [
            {"Learner and labels": method}
            | {k: format_mean_std([run[method][k] for run in seeds]) for k in scores}
            for method, scores in seeds[0].items()
        ]
        title = (
            f"Several labels on {record.case.work}, in percent, over {record.contender}"
        )
        tables.append(MarkdownTable(title, rows, _NOTE))
    return SuiteReport(tables)
