"""Runs the tutorial's commands as written, on small data and with the tiny model."""

import importlib
import re
import runpy
import shlex
import signal
import sys
from pathlib import Path

import datasets
import numpy as np

from tests import masked
from tests.tables import column

DOCS = Path(__file__).parents[1] / "docs"


def lines_of(kind):
    blocks = re.findall(
        rf"```{kind}\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.S
    )
    return "".join(blocks).replace("\\\n", "").splitlines()


def test_the_commands_run_and_say_what_the_page_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    texts, labels = masked.sentences(440)
    whole = {"text": texts, "label": [int(label == "good") for label in labels]}
    splits = datasets.Dataset.from_dict(whole).train_test_split(40, shuffle=False)
    monkeypatch.setattr(datasets, "load_dataset", lambda _: splits)
    model = f"--model={masked.folder()} --cache_dir="
    agent = f"{model} --encoder= --rounds=2 --label_words=negative=bad,positive=good"
    smaller = {
        "select": model,
        "labels": "",
        "audit": agent,
        "train": f"{agent} --steps=40 --learning_rate=0.01",
        "predict": "--cache_dir=",
    }
    for program, command, *arguments in map(shlex.split, lines_of("sh")):
        if program == "python":
            monkeypatch.setattr(sys, "argv", [command, *arguments])
            runpy.run_path(str(DOCS / "tutorial" / command), run_name="__main__")
        else:
            script = importlib.import_module(f"launch.{program}_{command}")
            script.run([*arguments, *smaller[command].split()])

    def shape(text):
        return re.sub(r"\d[\d,.]*", "0", text)

    said = shape(capsys.readouterr().err)
    assert [line for line in lines_of("text") if shape(line) not in said] == []
    given, truths = (column("scored.csv", name) for name in ("prediction", "label"))
    assert np.mean(np.equal(given, truths)) > 0.9
