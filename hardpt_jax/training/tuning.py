"""Runs HardPT from start to finish in one process, for the Python API and `--tune`."""

import dataclasses

from hardpt_jax.cloze.model import Backbone
from hardpt_jax.data.dataset import Dataset
from hardpt_jax.options import (
    RELABEL_AGENT,
    RELABEL_TUNING,
    AgentOptions,
    TuningOptions,
)
from hardpt_jax.saved_model import SavedModel
from hardpt_jax.training import stages
from hardpt_jax.training.calibration import temperature_scale
from hardpt_jax.training.preparation import TrainingInputs, prepare


def tune_model(inputs: TrainingInputs) -> SavedModel:
    """Trains a classifier without checkpoints, and calibrates its confidences."""
    classes = inputs.dataset.classes
    cloze = temperature_scale(stages.train(prepare(inputs)), inputs.dataset)
    return SavedModel(cloze, classes.labels, {"label_words": classes.words})


def tune_with_relabelling(
    dataset: Dataset, backbone: Backbone, options: AgentOptions
) -> SavedModel:
    """Trains as `hardpt train --preset=relabel` does, on the classes with rows."""
    dataset = dataset.without_empty_classes()
    tuning = TuningOptions(**RELABEL_TUNING)
    options = dataclasses.replace(options, **RELABEL_AGENT)
    return tune_model(TrainingInputs(dataset, backbone, tuning, options))
