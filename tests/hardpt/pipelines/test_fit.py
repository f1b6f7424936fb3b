"""`hardpt fit`, from tables to a folder that `hardpt predict` opens."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import hardpt_jax
from hardpt_jax.options import AgentOptions, TuningOptions
from launch.hardpt_train import COMMAND
from subsa_jax.pipelines.configs import SelectConfig
from subsa_jax.pipelines.select import select_rows
from subsa_jax.runtime import flags
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.runtime.outputs import exclusive_folder
from tests import tiny_bert
from tests.tables import column, save

TEXTS, LABELS = tiny_bert.sentences(64)


def test_the_folder_predicts_as_the_estimator_does(hardpt):
    summary = hardpt.fit("--labelled=t.csv")
    hardpt.predict()
    folder = tiny_bert.folder()
    model = hardpt_jax.FewShotClassifier(encoder=folder, model=folder)
    expected = model.fit(TEXTS[:24], LABELS[:24]).predict_proba(TEXTS[44:]).max(axis=1)
    assert column("p.csv", "prediction") == LABELS[44:]
    np.testing.assert_allclose(
        column("p.csv", "confidence", float), expected, atol=1e-4
    )
    assert "Expected accuracy: 100% (95% interval 86% to 100%)" in summary
    assert abs(sum(map(int, re.findall(r"\((\d+)%\)", summary))) - 100) <= 2


def test_the_summary_counts_doubted_labels_and_names_rare_and_empty_classes(hardpt):
    labels = ["good", "bad", *LABELS[2:62], "card", "card"]
    save("t.csv", [*TEXTS[:62], "card lost", "card declined"], label=labels)
    summary = hardpt.fit("--labelled=t.csv --classes=bad,good,card,other")
    assert "2 of the labels seem wrong" in summary
    assert "their names alone: 'other'." in summary
    assert "miss many of their texts: 'card' (2)." in summary


def test_held_out_rows_are_scored_and_never_read_in_fitting(hardpt):
    roles = ["pick"] * 44 + ["holdout"] * 20
    save("t.csv", TEXTS, label=LABELS, role=roles)
    summary = hardpt.fit("--labelled=t.csv --input=t.csv")
    assert "Read 44 labelled rows" in summary and "Read 44 texts of t.csv." in summary
    assert "Accuracy: 100.0% of 20 held-out rows" in summary
    metadata = json.loads(Path("m/hardpt.json").read_text())
    assert metadata["scores"]["held_out"]["is_correct"] == [True] * 20
    assert len(metadata["scores"]["left_out"]["confidences"]) == 44
    curve = metadata["learning_curve"]
    assert [point["labels"] for point in curve["points"]] == [11, 22, 44]
    assert curve["sentence"] in summary and "Doubling the labels to 88" in summary


def test_the_vectors_that_select_stored_are_used(hardpt):
    hardpt.fit("--labelled=t.csv --input=v.csv --model_dir=fresh")
    argv = "--input=v.csv --budget=2 --output=s.csv --cache_dir=cache"
    argv += f" --model={tiny_bert.folder()}"
    select_rows(flags.parse(SelectConfig, argv.split(), {}), Hosts())
    assert "with their stored vectors" in hardpt.fit("--labelled=t.csv --input=v.csv")
    fresh, stored = (hardpt_jax.load(name).predict(TEXTS) for name in ("fresh", "m"))
    np.testing.assert_allclose(stored.probabilities, fresh.probabilities, atol=1e-3)


@pytest.mark.parametrize(
    "table",
    [
        "name,description\nx,dull slow\ny,fun warm\n",
        "Our classes\n\nLabel;Description\nx;dull slow\n\ny; fun  warm\n",
    ],
)
def test_a_table_of_descriptions_needs_no_labels(hardpt, table):
    Path("classes.csv").write_text(table)
    assert "class names alone" in hardpt.fit("--classes=classes.csv --input=t.csv")
    predictions = hardpt_jax.load("m").predict(["dull slow slow", "warm fun fun"])
    assert predictions.labels == ["x", "y"]


@pytest.mark.parametrize("labels", [LABELS[:2], [LABELS[1], *LABELS[1:10]]])
def test_tuning_adds_the_model_that_the_preset_trains(hardpt, monkeypatch, labels):
    monkeypatch.setattr(TuningOptions, "num_steps", lambda *_: 5)
    save("t.csv", TEXTS[: len(labels)], label=labels)
    hardpt.train(
        f"--flagfile={COMMAND.presets['relabel']} --encoder={tiny_bert.folder()} "
        f"--learning_rate={TuningOptions.learning_rate} --rounds={AgentOptions.rounds} "
        "--model_dir=trained"
    )
    hardpt.fit("--labelled=t.csv --model_dir=plain")
    assert "tuned HardPT model" in hardpt.fit("--labelled=t.csv --tune")
    models = map(hardpt_jax.load, ["trained", "plain", "m"])
    tuned, plain, joined = (model.predict(TEXTS).probabilities for model in models)
    np.testing.assert_allclose(joined, (tuned + plain) / 2, atol=1e-4)


def test_a_fit_replaces_a_fit_but_not_a_trained_model_or_other_files(hardpt):
    hardpt.train("--steps=1 --method=prompt_tuning")
    with pytest.raises(InputError, match="holds the work of `hardpt train`"):
        hardpt.fit("--labelled=t.csv")
    hardpt.fit("--labelled=t.csv --overwrite")
    hardpt.fit("--classes=dull,fun")
    assert json.loads(Path("m/hardpt.json").read_text())["classes"] == ["dull", "fun"]
    with pytest.raises(InputError, match="already holds other files"):
        hardpt.fit("--labelled=t.csv --model_dir=.")


@pytest.mark.parametrize("command", ["fit", "train"])
def test_a_second_run_on_a_folder_is_refused(hardpt, command):
    Path("m").mkdir()
    with exclusive_folder(Path("m")), pytest.raises(InputError, match="Another run"):
        getattr(hardpt, command)("--labelled=t.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give the labelled rows.* or name the classes"),
        ("--classes=refund", "is one name, and there is no such file"),
        ("--classes=twice.csv", "lists the class 'A' twice"),
        ("--classes=texts.csv", "columns name and description"),
        ("--labelled=t.csv --classes=bad,fine", "'good', which is none of the classes"),
        ("--classes=bad,good --tune", "Label rows of two classes"),
    ],
)
def test_bad_input_is_named(hardpt, arguments, message):
    Path("twice.csv").write_text("name\na\nA\n")
    save("texts.csv", TEXTS[:2])
    with pytest.raises(InputError, match=message):
        hardpt.fit(arguments)


def test_a_damaged_folder_is_named(hardpt):
    hardpt.fit("--classes=dull,fun")
    Path("m/cloze_tokenizer.json").unlink()
    with pytest.raises(InputError, match=r"damaged: it lacks 'cloze_tokenizer\.json'"):
        hardpt.predict()
