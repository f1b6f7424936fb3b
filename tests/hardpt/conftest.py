from pathlib import Path

import pytest

from hardpt_jax.pipelines import configs
from hardpt_jax.pipelines.audit import audit_table
from hardpt_jax.pipelines.predict import predict_table
from hardpt_jax.pipelines.train import train_model
from subsa_jax.runtime import flags
from subsa_jax.runtime.hosts import Hosts
from tests import masked, tables

TASKS = Path(__file__).parents[2] / "configs/tasks"


class Commands:
    """The three commands, with the tiny model and its settings."""

    def train(self, typed="", *more):
        base = "--model_dir=m --steps=40 --learning_rate=0.01 --rounds=5"
        config = flags.parse(
            configs.TrainConfig, self._flags(f"{base} {typed}", more), {}
        )
        return train_model(config, Hosts(), tasks=TASKS)

    def audit(self, typed="", *more):
        config = flags.parse(
            configs.AuditConfig, self._flags(f"--output=a.csv {typed}", more), {}
        )
        return audit_table(config, tasks=TASKS)

    def predict(self, typed=""):
        base = f"--model_dir=m --input=test.csv --output=p.csv {typed}"
        return predict_table(
            flags.parse(configs.PredictConfig, base.split(), {}), Hosts()
        )

    def _flags(self, typed, more):
        own = [] if "--labelled" in typed else ["--labelled=t.csv"]
        return [
            f"--model={masked.folder()}",
            "--encoder=",
            "--cache_dir=cache",
            *own,
            *typed.split(),
            *more,
        ]


@pytest.fixture
def hardpt(tmp_path, monkeypatch):
    """Gives the commands, in a folder with 24 training rows and two sets of 20 more."""
    monkeypatch.chdir(tmp_path)
    texts, labels = masked.sentences(64)
    for name, rows in {
        "t": slice(24),
        "v": slice(24, 44),
        "test": slice(44, 64),
    }.items():
        tables.save(f"{name}.csv", texts[rows], label=labels[rows])
    return Commands()
