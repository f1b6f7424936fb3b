"""The recommended path from a pool to a classifier, beside the plainest one."""

import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import hardpt_jax
import subsa_jax
from hardpt_jax.experiments import sampling
from hardpt_jax.experiments.configs import BenchmarkConfig
from subsa_jax.experiments.comparison import mean_deviation
from subsa_jax.experiments.probe import fit_probe
from subsa_jax.experiments.statistics import paired_interval
from subsa_jax.reports.markdown import Table
from subsa_jax.reports.results import Case, Record
from subsa_jax.tasks.definition import read_task
from subsa_jax.tasks.metrics import accuracy
from subsa_jax.tasks.splits import read_splits

_TASK, _LABELS, _WRONG_SHARE = "mr", 100, 0.1
_PLAIN, _COVERED, _OURS = "random, probe", "cover, probe", "cover, hardpt"


def cases(config: BenchmarkConfig) -> Iterator[tuple[Case, str]]:
    """Lists each seed."""
    for seed in range(config.seeds):
        yield Case("loop", _TASK, 0, 0, _LABELS, seed=seed), "all"


def measure(config: BenchmarkConfig, tasks: Path, case: Case, contender: str) -> Record:
    """Picks, mislabels and trains as a user would: class names, and no task file."""
    splits = read_splits(read_task(case.work, tasks), config.data_dir)
    pool = list({row.text: row for row in splits.train}.values())
    asked = [row.text for row in splits.test]
    vectors, start = subsa_jax.embed(row.text for row in pool), time.perf_counter()
    unknown, given, rows = subsa_jax.embed(asked), {}, []
    for name, method in ((_PLAIN, "random"), (_COVERED, "cover")):
        picks = subsa_jax.select(vectors, case.budget, method, seed=case.seed).indices
        rows, _ = sampling.mislabelled(
            [pool[pick] for pick in picks], len(splits.classes), _WRONG_SHARE, case.seed
        )
        probe = fit_probe(vectors[picks], np.array([row.label for row in rows]))
        given[name] = probe.predict(unknown).tolist()
    classifier = hardpt_jax.train(
        [row.text for row in rows],
        [splits.classes[row.label] for row in rows],
        model=config.model,
        steps=config.steps,
        seed=case.seed,
    )
    given[_OURS] = list(map(splits.classes.index, classifier.predict(asked).labels))
    truths = [row.label for row in splits.test]
    values = {name: 100 * accuracy(truths, own).value for name, own in given.items()}
    return Record(case, contender, [time.perf_counter() - start], values)


def report(records: Sequence[Record]) -> Table:
    """Tabulates each path's accuracy, and its lead over the plainest."""
    plain, rows = [record.values[_PLAIN] for record in records], []
    for name in (_PLAIN, _COVERED, _OURS):
        own = [record.values[name] for record in records]
        lead = f"{statistics.mean(own) - statistics.mean(plain):+.1f}"
        if len(own) > 1:
            interval = paired_interval(own, plain)
            lead += f" ({interval.low:+.1f} to {interval.high:+.1f})"
        rows.append(
            {
                "Picks, model": name,
                "Accuracy, %": mean_deviation(own),
                "Each seed": ", ".join(f"{score:.1f}" for score in own),
                "Lead (95% interval)": "" if name == _PLAIN else lead,
            }
        )
    return Table(
        f"The loop: {_LABELS} labels from {_TASK}, {_WRONG_SHARE:.0%} of them wrong",
        rows,
        "No label is corrected and none is trusted: training's own audit drops the "
        "rows that it doubts. The probe is a softmax regression on sentence embeddings.",
    )
