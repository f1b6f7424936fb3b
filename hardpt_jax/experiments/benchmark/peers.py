"""Compares `hardpt fit` with `hardpt train` and with SetFit, on the same labels."""

import contextlib
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hardpt_jax
import subsa_jax
from hardpt_jax.experiments.benchmark import pools
from hardpt_jax.experiments.benchmark.config import HardPTBenchmarkConfig
from subsa_jax.experiments.benchmark.runner import Runner, SuiteReport
from subsa_jax.experiments.results.markdown import MarkdownTable
from subsa_jax.experiments.results.records import Case, Record, group_by
from subsa_jax.runtime.errors import InputError

_SETFIT, _TRAIN, _FIT, _TUNED = "SetFit", "hardpt train", "fit", "fit --tune"
_NOTE = (
    "Each cell has accuracy / macro-F1 in percent, from one seed. SetFit is the setfit "
    "package with its default settings, on the same encoder. CPU seconds are for "
    "fitting, with loading and compiling; `fit` also embeds the pool in that time."
)


def run(runner: Runner[HardPTBenchmarkConfig]) -> None:
    """Measures each contender on each set."""
    for contender in (_SETFIT, _TRAIN, _FIT, _TUNED):
        for name in runner.config.peer_sets:
            case = Case("peers", name, pools.POOL_ROWS, 0, pools.BUDGET)
            runner.measure_in_subprocess(case, contender, _measure)


def _measure(
    config: HardPTBenchmarkConfig, tasks: Path, case: Case, contender: str
) -> Record:
    problem = pools.draw_problem(case.work, tasks, config.data_dir, case.seed)
    pool, test = problem.pool, problem.test
    picks = subsa_jax.select(
        subsa_jax.embed(pool.texts, pools.ENCODER), case.budget, "cover"
    ).indices
    start = time.process_time()
    if contender == _SETFIT:
        setfit_model = _train_setfit(pool.take(picks))
        seconds = time.process_time() - start
        predictions = setfit_model.predict(list(map(" ".join, test.texts)))
    elif contender == _TRAIN:
        rows = pool.take(picks)
        model = hardpt_jax.train(*rows, model=config.model, encoder=pools.ENCODER)
        seconds = time.process_time() - start
        predictions = model.predict(test.texts).labels
    else:
        classifier = hardpt_jax.FewShotClassifier(
            problem.classes,
            encoder=pools.ENCODER,
            model=config.model,
            tune=contender == _TUNED,
        ).fit(*pool.take(picks), unlabelled=pool.texts)
        seconds = time.process_time() - start
        predictions = classifier.predict(test.texts)
    return Record(case, contender, [seconds], {contender: problem.score(predictions)})


def _train_setfit(rows: pools.Rows) -> Any:
    try:
        from setfit import SetFitModel, Trainer, TrainingArguments
    except ImportError as error:
        raise InputError(
            "The peers suite needs setfit. Install subsa-jax[peers]."
        ) from error
    from datasets import Dataset

    model = SetFitModel.from_pretrained(pools.ENCODER)
    data = Dataset.from_dict(
        {"text": list(map(" ".join, rows.texts)), "label": rows.labels}
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        arguments = TrainingArguments(save_strategy="no", report_to="none")
        Trainer(model=model, args=arguments, train_dataset=data).train()
    return model


def report(records: Sequence[Record]) -> SuiteReport:
    """Tabulates each method's scores on each set, and its mean time."""
    by_set = {
        name: {method: s for record in group for method, s in record.values.items()}
        for name, group in group_by(records, lambda record: record.case.work).items()
    }
    methods = [_SETFIT, _TRAIN, _FIT, _TUNED]
    methods = [m for m in methods if all(m in scores for scores in by_set.values())]
    means = {m: np.mean([s[m] for s in by_set.values()], axis=0) for m in methods}
    rows = [
        {"Set": name} | {m: "{:.1f} / {:.1f}".format(*scores[m]) for m in methods}
        for name, scores in (by_set | {"Mean": means}).items()
    ]
    times = {
        contender: f"{np.mean([record.median for record in group]):.0f}"
        for contender, group in group_by(records, lambda r: r.contender).items()
    }
    rows.append({"Set": "Mean CPU seconds"} | times)
    title = f"Other learners on the same {pools.BUDGET} `cover` labels"
    return SuiteReport([MarkdownTable(title, rows, _NOTE)])
