"""`hardpt evaluate` and `hardpt benchmark`, with the tiny model."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hardpt_jax.experiments import sampling
from hardpt_jax.experiments.benchmark import run_benchmark
from hardpt_jax.experiments.configs import BenchmarkConfig, EvaluateConfig
from hardpt_jax.experiments.evaluate import evaluate
from subsa_jax import InputError
from subsa_jax.experiments import children
from subsa_jax.experiments.statistics import auroc
from subsa_jax.runtime import flags
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.tasks.splits import Row, Splits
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


def test_a_draw_has_the_shots_of_each_class_and_exactly_that_share_wrong():
    rows = [Row((f"text {i}",), i % 2) for i in range(40)] + [Row(("lone",), 2)]
    splits = Splits(rows * 2, [], ["a", "b", "c"])
    clean, noisy = (sampling.draw(splits, 6, share, seed=1) for share in (0, 0.25))
    assert sorted(clean.train.labels) == [*"aaaaaabbbbbbc"]
    assert sorted(clean.validation.labels) == [*"aaaaaabbbbbb"]
    assert len({*clean.train.examples, *clean.validation.examples}) == 25
    assert (noisy.train.examples, noisy.validation) == (
        clean.train.examples,
        clean.validation,
    )
    assert (
        np.not_equal(noisy.train.labels, clean.train.labels).tolist() == noisy.is_wrong
    )
    assert (sum(noisy.is_wrong), len(clean.spare)) == (3, 16)


def test_auroc_is_scikit_learns():
    generator = np.random.default_rng(0)
    scores, truths = generator.integers(5, size=50), generator.random(50) < 0.3
    assert auroc(scores, truths) == pytest.approx(roc_auc_score(truths, scores))


def test_methods_share_a_draw_and_are_scored_on_the_test_split(typed):
    typed += ["--task=sst2", "--shots=12", "--seeds=1"]
    typed += ["--steps=30", "--learning_rate=0.01"]
    typed += ["--label_words=0=bad,1=good", "--encoder=", "--rounds=2"]
    text = evaluate(flags.parse(EvaluateConfig, typed, {}), Hosts(), tasks=TASKS)
    plain, ours = json.loads(Path("out/results.json").read_text())["cells"]
    for cell in (plain, ours):
        assert (
            cell["score"]
            == np.mean(np.equal(cell["details"]["predictions"], [0, 1] * 10))
            > 0.7
        )
    assert (plain["details"]["groups"], len(ours["details"]["groups"])) == (None, 24)
    assert f"{100 * (ours['score'] - plain['score']):+.1f}" in text
    with pytest.raises(InputError, match="differs in --wrong_labels"):
        evaluate(
            flags.parse(EvaluateConfig, [*typed, "--wrong_labels=0.1"], {}),
            Hosts(),
            tasks=TASKS,
        )
    with pytest.raises(InputError, match="Did you mean --seeds"):
        flags.parse(EvaluateConfig, [*typed, "--seed=1"], {})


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
