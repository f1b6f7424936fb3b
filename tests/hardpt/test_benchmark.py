"""`hardpt benchmark`, with the tiny model."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hardpt_jax.experiments.benchmark import run_benchmark
from hardpt_jax.experiments.configs import BenchmarkConfig
from subsa_jax.experiments import children
from subsa_jax.experiments.statistics import auroc
from subsa_jax.runtime import flags
from tests import masked
from tests.tables import save

TASKS = Path(__file__).parents[2] / "configs/tasks"


@pytest.fixture
def typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/sst2").mkdir(parents=True)
    texts, _ = masked.sentences(90)
    for split, own in (("train", texts[:70]), ("dev", texts[70:])):
        save(f"data/sst2/{split}.csv", own, sentence=own, label=np.arange(len(own)) % 2)
    return [f"--model={masked.folder()}", "--data_dir=data", "--output_dir=out"]


def test_auroc_is_scikit_learns():
    generator = np.random.default_rng(0)
    scores, truths = generator.integers(5, size=50), generator.random(50) < 0.3
    assert auroc(scores, truths) == pytest.approx(roc_auc_score(truths, scores))


def test_the_benchmark_measures_each_case_once(typed, monkeypatch):
    calls = []
    monkeypatch.setattr(children, "call", lambda work: calls.append(work) or work())
    typed += ["--suites=step,train,rewards", "--steps=2", "--seeds=1", "--episodes=3"]
    config = flags.parse(BenchmarkConfig, typed, {})
    text = run_benchmark(config, tasks=TASKS)
    assert run_benchmark(config, tasks=TASKS) == text
    assert len(calls) == 2 + 5  # The hardware is described each time.
    for word in ("transformers", "prompt_tuning", "Spearman"):
        assert word in text
