"""Compares how well the audit and cleanlab find labels that were made wrong."""

import random
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import hardpt_jax
import subsa_jax
from hardpt_jax.experiments import sampling
from hardpt_jax.experiments.benchmark.config import HardPTBenchmarkConfig
from subsa_jax.experiments.benchmark.probe import logistic_regression
from subsa_jax.experiments.benchmark.runner import Runner, SuiteReport
from subsa_jax.experiments.results.markdown import MarkdownTable
from subsa_jax.experiments.results.records import Case, Record, group_by
from subsa_jax.experiments.results.statistics import auroc, paired_interval
from subsa_jax.runtime.errors import InputError

_ROWS, _WRONG_SHARE = 300, 0.15
_INVERSE_PENALTIES = 1, 10, 100  # cleanlab is given the best of these for each set.
_NOTE = (
    "No row is trusted. cleanlab ranks by self-confidence, from five folds of "
    "logistic regression on the same sentence embeddings, with the C of "
    f"{_INVERSE_PENALTIES} that does best on the set. ± is a paired 95% interval."
)


def run(runner: Runner[HardPTBenchmarkConfig]) -> None:
    """Measures each draw from each set."""
    for name in runner.config.sets:
        for seed in range(runner.config.seeds):
            case = Case("audit", name, _ROWS, 0, seed=seed)
            runner.measure_in_subprocess(case, "both", _measure)


def _measure(
    config: HardPTBenchmarkConfig, tasks: Path, case: Case, contender: str
) -> Record:
    """Audits test rows as a user would, with class names and without a task file."""
    splits = sampling.read_set(case.work, tasks, config.data_dir)
    distinct = list({row.text: row for row in splits.test}.values())
    rows = random.Random(case.seed).sample(distinct, min(case.rows, len(distinct)))
    rows, is_wrong = sampling.corrupt_labels(
        rows, len(splits.classes), _WRONG_SHARE, case.seed
    )
    texts = [row.text for row in rows]
    labels = [splits.classes[row.label] for row in rows]
    _, class_indices = np.unique(labels, return_inverse=True)
    theirs = _cleanlab_suspicions(subsa_jax.embed(texts), class_indices)
    start = time.perf_counter()
    ours = hardpt_jax.audit(texts, labels, model=config.model, seed=case.seed)
    values = {
        "hardpt": auroc(ours.suspicions, is_wrong),
        "cleanlab": [auroc(suspicions, is_wrong) for suspicions in theirs],
    }
    return Record(case, contender, [time.perf_counter() - start], values)


def report(records: Sequence[Record]) -> SuiteReport:
    """Tabulates each set's mean AUROC."""
    rows = []
    for name, draws in group_by(records, lambda record: record.case.work).items():
        ours = [draw.values["hardpt"] for draw in draws]
        by_penalty = np.array([draw.values["cleanlab"] for draw in draws])
        theirs = by_penalty[:, by_penalty.mean(axis=0).argmax()]
        lead = f"{np.mean(ours - theirs):+.3f}"
        if len(ours) > 1:
            lead += f" ± {paired_interval(ours, theirs).half_width:.3f}"
        row = {
            "Set": name,
            "Draws": str(len(ours)),
            "hardpt audit": f"{np.mean(ours):.3f}",
            "cleanlab": f"{theirs.mean():.3f}",
            "Lead": lead,
        }
        rows.append(row)
    title = f"Audit: AUROC on {_ROWS} rows with {_WRONG_SHARE:.0%} wrong labels"
    return SuiteReport([MarkdownTable(title, rows, _NOTE)])


def _cleanlab_suspicions(vectors: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

    try:
        from cleanlab.rank import get_label_quality_scores
    except ImportError as error:
        raise InputError(
            "The audit suite needs cleanlab. Install subsa-jax[peers]."
        ) from error
    splitter = StratifiedKFold if np.bincount(labels).max() >= 5 else KFold
    cv = splitter(5, shuffle=True, random_state=0)
    suspicions = []
    for inverse_penalty in _INVERSE_PENALTIES:
        model = logistic_regression(inverse_penalty, max_iter=1000)
        probs = cross_val_predict(model, vectors, labels, cv=cv, method="predict_proba")
        suspicions.append(-get_label_quality_scores(labels, probs))
    return suspicions
