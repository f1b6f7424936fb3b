"""`hardpt evaluate`, with the tiny model."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

import subsa_jax
from hardpt_jax.data import back_translation
from hardpt_jax.experiments import sampling
from hardpt_jax.experiments.evaluation.config import HardPTEvaluateConfig
from hardpt_jax.experiments.evaluation.methods import METHODS
from hardpt_jax.experiments.evaluation.run import evaluate
from hardpt_jax.training import preparation
from subsa_jax import InputError
from subsa_jax.experiments.benchmark.probe import logistic_regression
from subsa_jax.runtime import flags
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.tasks.definition import read_task
from subsa_jax.tasks.splits import Splits, TaskRow, read_splits
from tests import tiny_bert
from tests.tables import save

CONFIGS = Path(__file__).parents[3] / "configs"
TASKS = CONFIGS / "tasks"
STORED = Path(__file__).parents[1] / "stored"
TEXTS = tiny_bert.sentences(90)[0]
RELATIONS = """
version = 1
[data]
classes = ["bad", "good", "rare"]
negative = "bad"
[cloze]
template = "{text} {head} {mask} {mask} {tail}"
entity_columns = ["head", "tail"]
label_words = { 0 = "very bad", 1 = "very good", 2 = "is lost" }
"""


def write_data():
    Path("links.toml").write_text(RELATIONS)
    for task in ("sst2", "links"):
        Path("data", task).mkdir(parents=True)
        for split, texts in (("train", TEXTS[:70]), ("dev", TEXTS[70:])):
            spans = {"head": ["[0, 1]"] * len(texts), "tail": ["[2, 3]"] * len(texts)}
            labels = np.arange(len(texts)) % 2
            save(
                f"data/{task}/{split}.csv", texts, sentence=texts, label=labels, **spans
            )


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns a function from flags to the tables and each method's last cell."""
    monkeypatch.chdir(tmp_path)
    write_data()

    def run(arguments):
        base = (
            f"--model={tiny_bert.folder()} --encoder={tiny_bert.folder()} "
            "--data_dir=data --output_dir=out --task=sst2 --shots=12 --seeds=1 "
            "--steps=30 --rounds=2 --learning_rate=0.01 "
        )
        base += (
            "" if "links" in arguments else "--label_words=0=bad,1=good --max_tokens=20"
        )
        config = flags.parse(HardPTEvaluateConfig, f"{base} {arguments}".split(), {})
        text = evaluate(config, Hosts(), tasks=TASKS)
        cells = json.loads(Path("out/results.json").read_text())["cells"]
        return text, {cell["method"]: cell | cell["details"] for cell in cells}

    return run


@pytest.fixture
def trainings(monkeypatch):
    """Records the `TrainingInputs` of every language model that is trained."""
    recorded = []
    real_setup = preparation.Setup

    def spy(inputs, *rest):
        recorded.append(inputs)
        return real_setup(inputs, *rest)

    monkeypatch.setattr(preparation, "Setup", spy)
    return recorded


def test_a_draw_has_the_shots_of_each_class_and_exactly_that_share_wrong():
    rows = [TaskRow((f"text {i}",), i % 2) for i in range(40)] + [TaskRow(("lone",), 2)]
    splits = Splits(rows * 2, [], ["a", "b", "c"])
    clean, noisy = (sampling.draw(splits, 6, share, seed=1) for share in (0, 0.25))
    assert sorted(clean.train.labels) == [*"aaaaaabbbbbbc"]
    assert sorted(clean.validation.labels) == [*"aaaaaabbbbbb"]
    assert len({*clean.train.examples, *clean.validation.examples}) == 25
    assert noisy.train.examples == clean.train.examples
    assert noisy.validation == clean.validation
    is_changed = np.not_equal(noisy.train.labels, clean.train.labels)
    assert is_changed.tolist() == noisy.is_wrong
    assert (sum(noisy.is_wrong), len(clean.spare)) == (3, 16)


def test_every_method_learns_from_one_draw_and_is_scored_on_the_test_split(
    run, capsys, trainings
):
    text, cells = run("--methods=all")
    assert len(cells) == 14
    assert "ptr is only for relations" in capsys.readouterr().err
    for name, cell in cells.items():
        assert cell["score"] == np.mean(np.equal(cell["predictions"], [0, 1] * 10))
        assert cell["score"] > 0.6, name
    plain, ours = cells["prompt_tuning"], cells["hardpt"]
    assert (plain["groups"], len(ours["groups"])) == (None, 24)
    assert cells["loss_ranking"]["groups"].count("misleading") == 7
    assert f"{100 * (ours['score'] - plain['score']):+.1f}" in text
    *others, plus = (inputs.dataset for inputs in trainings)
    draws = {tuple(dataset.train_and_validation.examples) for dataset in others}
    assert draws == {tuple(plus.train.examples)}

    draw = sampling.draw(read_splits(read_task("sst2", TASKS), "data"), 12, 0, 1)
    texts = [example.parts for example in draw.train.examples] + TEXTS[70:]
    train, test = np.split(subsa_jax.embed(texts, model=tiny_bert.folder()), [24])
    reference = logistic_regression(20).fit(
        train, np.equal(draw.train.labels, "positive")
    )
    assert cells["probe"]["predictions"] == reference.predict(test).tolist()


def test_relations_get_f1_even_if_a_class_has_no_rows(run, trainings):
    text, cells = run("--task=links.toml --methods=prompt_tuning,ptr,lm_bff")
    masks = [inputs.dataset.patterns[0].count("{mask}") for inputs in trainings]
    assert masks == [1, 2]
    for cell in cells.values():
        expected = f1_score(
            [0, 1] * 10, cell["predictions"], labels=[1, 2], average="micro"
        )
        assert (cell["metric"], cell["score"]) == ("F1", pytest.approx(expected))
    assert "micro-F1" in text


def test_accuracies_on_relations_from_the_first_release_become_f1(run):
    Path("out").mkdir()
    saved = json.loads((STORED / "relations_v1.json").read_text())
    del saved["settings"]["--model"]  # The tiny model's folder has a new name.
    saved["settings"]["--encoder"] = str(tiny_bert.folder())
    Path("out/results.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="differs in --whole_corpus"):
        run("--task=links.toml --methods=probe --whole_corpus")
    _, cells = run("--task=links.toml --methods=probe")
    predictions = saved["cells"][0]["details"]["predictions"]
    assert cells["prompt_tuning_masks"]["predictions"] == predictions
    assert cells["prompt_tuning_masks"]["score"] == pytest.approx(
        f1_score([0, 1] * 10, predictions)
    )


def test_the_cost_of_wrong_labels_is_relative_to_the_same_rows_clean(run):
    text, _ = run("--methods=probe --wrong_labels=0.45 --clean_too")
    clean, noisy = json.loads(Path("out/results.json").read_text())["cells"]
    assert [sum(c["details"]["is_wrong"]) for c in (clean, noisy)] == [0, 11]
    assert clean["score"] > noisy["score"]
    assert f"{1 - noisy['score'] / clean['score']:.1%}" in text
    with pytest.raises(InputError, match="differs in --wrong_labels"):
        run("--methods=probe --wrong_labels=0.1")


def test_the_validation_rows_choose_among_rates(run):
    _, cells = run("--methods=prompt_tuning --learning_rates=1e-9,0.01,1e-8")
    assert cells["prompt_tuning"]["learning_rate"] == 0.01


def test_the_full_procedure_keeps_scored_rows_out_of_its_corpus(
    run, trainings, monkeypatch
):
    pivots = []

    def back_translate(examples, options, *_, **__):
        pivots.append(options.pivot)
        paraphrases = [e._replace(parts=(f"this {e.parts[0]}",)) for e in examples]
        return [None] * 5 + paraphrases[5:]

    monkeypatch.setattr(back_translation, "back_translate", back_translate)
    text, cells = run(
        "--methods=hardpt_vietnamese,prompt_tuning --whole_corpus --spare_rows "
        f"--test_rows=6 --stage1_model={tiny_bert.folder()} --reward=finetune "
        "--agent_state=full --reward_steps=1 --episodes=2 --triplets=back_translation"
    )
    hardpt, prompt_tuning = trainings
    assert len(hardpt.dataset.corpus.labels) == 70 - 48 - 6
    assert not prompt_tuning.dataset.corpus.examples
    assert hardpt.stage1_backbone
    assert not prompt_tuning.stage1_backbone
    assert pivots == ["Vietnamese"]
    assert cells["hardpt_vietnamese"]["num_paraphrases"] == 19
    paraphrased = text.partition("with a paraphrase")[2].partition("##")[0]
    assert "| hardpt_vietnamese | 19 of 24 |" in paraphrased
    assert "prompt_tuning" not in paraphrased


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seed=1", "Did you mean --seeds"),
        ("--methods=ptr", "ptr is only for relations"),
        ("--clean_too", "needs a share"),
        ("--learning_rates=0", "above 0"),
        ("--corpus_rows=5", "for --whole_corpus"),
        ("--whole_corpus --spare_rows", "Give --test_rows"),
        ("--methods=hardpt_french,hardpt_vietnamese --translator=a,b", "one language"),
    ],
)
def test_flags_that_cannot_work_are_refused(run, arguments, message):
    with pytest.raises(InputError, match=message):
        run(arguments)


def test_the_presets_hold_all_thirteen_tasks_and_the_papers_methods():
    configs = [
        flags.parse(HardPTEvaluateConfig, [f"--flagfile={path}"], {})
        for path in CONFIGS.glob("hardpt/evaluate_*.flags")
    ]
    tasks = {read_task(name, TASKS).name for c in configs for name in c.task}
    assert len(tasks) == 13
    assert set(METHODS) - {method for c in configs for method in c.methods} == {
        "hardpt_no_contrast",
        "hardpt_relabel",
        "prompt_tuning_plus",
        "probe",
        "probe_plus",
    }
