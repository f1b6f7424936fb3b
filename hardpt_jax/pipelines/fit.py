"""`hardpt fit` reads labels, class names and a pool, and writes a model folder."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np

from hardpt_jax import folder as layout
from hardpt_jax.data.examples import parse_example
from hardpt_jax.data.pool import Unlabelled, sample_pool
from hardpt_jax.data.readability import unreadable_lines
from hardpt_jax.options import DEFAULT_MODEL, AgentOptions
from hardpt_jax.pipelines import inputs
from hardpt_jax.pipelines.configs import FitConfig
from hardpt_jax.pipelines.inputs import LabelledData
from subsa_jax.data.class_table import read_classes
from subsa_jax.data.table_shards import open_shard
from subsa_jax.data.text_index import find_keys
from subsa_jax.models import hub
from subsa_jax.pipelines import summary
from subsa_jax.pipelines.configs import EncodeOptions
from subsa_jax.pipelines.embedding_cache import cached_rows
from subsa_jax.pipelines.indexed_table import index_table
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.runtime.outputs import check_writable, exclusive_folder, make_folder
from subsa_jax.runtime.progress import Stopwatch, note
from subsa_jax.runtime.provenance import provenance


def fit_model(config: FitConfig, *, tasks: Path) -> str:
    """Fits a classifier, writes its folder and returns a summary."""
    stopwatch = Stopwatch()
    with stopwatch.stage("read"):
        declared, class_files = None, list[str]()
        if config.classes:
            declared, class_files = read_classes(
                config.classes, config.labelled_encoding
            )
        data = inputs.load_data(config, tasks, declared=declared)
    folder = make_folder("--model_dir", config.model_dir)
    with exclusive_folder(folder):
        _check_folder(config, folder, data.all_files + class_files)
        with stopwatch.stage("read"):
            pool = _sample_pool(config, data) if config.input else Unlabelled()
        examples = [*data.dataset.train.examples, *pool.examples]
        for line in unreadable_lines(
            examples, config.cloze.model, config.encoder, config.reading, prefix="--"
        ):
            note(line)
        lines = _fit_and_write(config, data, pool, folder, stopwatch)
    timings = summary.timings(stopwatch, config.reading.compute_dtype)
    return "\n".join([*lines, timings])


def _check_folder(config: FitConfig, folder: Path, input_files: list[str]) -> None:
    """Lets a fit replace an earlier fit, but not the long work of `hardpt train`."""
    has_model = (folder / layout.METADATA).exists()
    has_checkpoint = layout.has_checkpoint(folder / layout.CHECKPOINTS)
    if not has_model and not has_checkpoint:
        layout.check_empty(folder)
    elif not config.overwrite and (
        has_checkpoint or layout.read_metadata(folder)["format"] == layout.TUNED_FORMAT
    ):
        raise InputError(
            f"{folder} holds the work of `hardpt train`. Give another --model_dir, or "
            "--overwrite."
        )
    for name in layout.FILES:
        check_writable(folder / name, inputs=map(Path, input_files))


def _sample_pool(config: FitConfig, data: LabelledData) -> Unlabelled:
    """Draws distinct texts that are not held out, with any vectors stored for them."""
    assert config.input
    hosts, encoder = Hosts(), EncodeOptions(model=config.encoder)
    columns = config.table.text_columns_or(data.task.text_columns)
    options = dataclasses.replace(config.table, text_columns=columns)
    with open_shard(config.input, options, hosts) as shard:
        table = index_table(shard, config.input, encoder, hosts, config.cache_dir)
        held_out = find_keys(table.text_index, list(data.held_out), hosts)
        usable = np.setdiff1d(np.flatnonzero(table.text_index.usable), held_out)
        rows = usable[sample_pool(len(usable), config.seed)]
        fetched = table.fetch(rows, hosts)
    examples = [parse_example(fetched[row][1]) for row in rows]
    vectors = cached_rows(
        table, options, encoder, config.cache_dir, rows, config.reading
    )
    return Unlabelled(examples, vectors)


def _fit_and_write(
    config: FitConfig,
    data: LabelledData,
    pool: Unlabelled,
    folder: Path,
    stopwatch: Stopwatch,
) -> list[str]:
    models = {
        "encoder": config.reading.locate_encoder(config.encoder).identity(),
        "model": hub.locate(config.cloze.model, example=DEFAULT_MODEL).identity(),
    }

    from hardpt_jax.cloze.model import load_backbone
    from hardpt_jax.fewshot.learner import fit_dataset
    from hardpt_jax.fewshot.model import build_model
    from hardpt_jax.fewshot.storage import to_contents
    from hardpt_jax.pipelines.fit_scores import score_fit
    from hardpt_jax.pipelines.fit_summary import summary_lines
    from subsa_jax.models.encoders.sentence import load_encoder

    dataset, tuned = data.dataset, None
    with stopwatch.stage("fit"):
        backbone = load_backbone(config.cloze.model, config.reading)
        encoder = load_encoder(config.encoder, config.reading)
        result = fit_dataset(dataset, encoder, backbone, pool)
    if config.tune:
        from hardpt_jax.training.tuning import tune_with_relabelling

        with stopwatch.stage("tune"):
            options = AgentOptions(encoder=config.encoder, seed=config.seed)
            tuned = tune_with_relabelling(dataset, backbone, options)
    model = build_model(dataset, result, tuned)
    with stopwatch.stage("score"):
        scores = score_fit(data, result, model)
    with stopwatch.stage("write"):
        contents = to_contents(model)
        contents.metadata.update(
            scores.to_json(),
            label_column=data.task.label_column,
            entity_columns=data.task.cloze.entity_columns,
            training=models | provenance(config) | {"seconds": stopwatch.seconds},
        )
        contents.write(folder)
        shutil.rmtree(folder / layout.CHECKPOINTS, ignore_errors=True)
    return summary_lines(config, data, pool, result.fit, scores)
