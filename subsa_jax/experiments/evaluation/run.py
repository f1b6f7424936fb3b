"""`subsa evaluate` loads every task, runs the grid, and writes the report."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

from subsa_jax.experiments.evaluation.config import EvaluateConfig
from subsa_jax.experiments.evaluation.eval_task import EvalTask
from subsa_jax.experiments.evaluation.generation import GenerationTask
from subsa_jax.experiments.evaluation.multiple_choice import MultipleChoiceTask
from subsa_jax.experiments.evaluation.report import PLOT, write_report
from subsa_jax.experiments.evaluation.trial import InContextTrial, LoadedTask
from subsa_jax.experiments.results.environment import describe_run
from subsa_jax.experiments.results.grid import Cell, CellOutcome, Grid, run_grid
from subsa_jax.models import hub
from subsa_jax.models.encoders.tokenizer_settings import embedding_revision
from subsa_jax.prompting.backends import EndpointModel, LocalModel
from subsa_jax.prompting.endpoint.options import CommandFlags
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.flags import flag_values
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.runtime.progress import note
from subsa_jax.tasks.definition import read_task
from subsa_jax.tasks.generation.geoquery import GeoQuery
from subsa_jax.tasks.generation.mwoz import MultiWoz
from subsa_jax.tasks.splits import read_splits, task_folder

_GENERATION_TASKS: dict[str, Any] = {"mwoz": MultiWoz, "geoquery": GeoQuery}
_PAPER_ENCODER = "sentence-transformers/paraphrase-mpnet-base-v2"
_GEOQUERY_ENCODER = "sentence-transformers/all-mpnet-base-v2"


def evaluate(config: EvaluateConfig, hosts: Hosts, *, tasks: Path) -> str:
    """Runs the cells that `--output_dir` lacks, and returns all its tables as Markdown.

    `tasks` is the folder of shipped tasks.
    """
    loaded = hosts.run_synchronized(lambda: _load_tasks(config, tasks))

    @functools.lru_cache(maxsize=1)
    def trial(task: str, seed: int) -> InContextTrial:
        return InContextTrial(config, loaded[task], seed)

    def run(cell: Cell) -> CellOutcome:
        return trial(cell.task, cell.seed).run(cell.method, cell.budget)

    axes = itertools.product(loaded, config.methods, config.budgets, config.seeds)
    cells = list(itertools.starmap(Cell, axes))
    return run_grid(cells, run, lambda: _open_grid(config, loaded), write_report, hosts)


def _load_tasks(config: EvaluateConfig, tasks_dir: Path) -> dict[str, LoadedTask]:
    """Reads all the data and finds all the models, so that errors come early."""
    models = config.models
    find_encoder = functools.cache(_find_encoder)

    @functools.cache
    def local_model() -> LocalModel:
        files = hub.locate(models.model, example="EleutherAI/gpt-j-6b")
        return LocalModel(files, config.local)

    @functools.cache
    def endpoint_model() -> EndpointModel:
        name = models.server_model or models.model
        model_flag = "--server_model" if models.server_model else "--model"
        flags = CommandFlags(model_flag, "--max_examples")
        return EndpointModel(
            name, config.endpoint, config.cache_dir, models.tokenizer, flags
        )

    def model_for(name: str) -> LocalModel | EndpointModel:
        uses_server = name in _GENERATION_TASKS or not models.server_model
        if config.endpoint.base_url and uses_server:
            return endpoint_model()
        if not models.model:
            raise InputError(f"The task {name} needs a --model that runs here.")
        return local_model()

    loaded: dict[str, LoadedTask] = {}
    for argument in config.task:
        task: EvalTask
        name = argument.lower().replace("multiwoz", "mwoz")
        if name in _GENERATION_TASKS:
            data = _GENERATION_TASKS[name](_generation_folder(config, name))
            task = GenerationTask(data, model_for(name), config.protocol)
        else:
            spec = read_task(argument, tasks_dir, others=list(_GENERATION_TASKS))
            spec = dataclasses.replace(spec, scoring=config.scoring or spec.scoring)
            name = spec.name
            splits = read_splits(spec, config.data_dir)
            task = MultipleChoiceTask(spec, splits, model_for(name), config.protocol)
        if name in loaded:
            raise InputError(f"--task has two tasks named {name}. Leave out one.")
        pool_size = min(len(task.sample(seed)[0]) for seed in config.seeds)
        if max(config.budgets) > pool_size:
            raise InputError(
                f"The pool of {name} has {pool_size:,} rows, fewer than the budget of "
                f"{max(config.budgets):,}. Lower --budgets, or raise --pool_rows."
            )
        task_encoder = _GEOQUERY_ENCODER if name == "geoquery" else ""
        encoder = find_encoder(config.protocol.encoder or task_encoder)
        settings = {f"--{k}": v for k, v in flag_values(config.protocol).items()} | {
            "--encoder": [encoder.name, embedding_revision(encoder)],
            "--model": [task.model.name, task.model.identity],
            "data or wording": task.digest,
        }
        loaded[name] = LoadedTask(task, encoder, settings)
    return loaded


def _generation_folder(config: EvaluateConfig, name: str) -> Path:
    if data_dir := config.written_data_dir or config.data_dir:
        return task_folder(data_dir, name)
    raise InputError(
        f"The task {name} is not on the Hub. Give --data_dir or --written_data_dir, "
        f"with the files in its folder {name}; see docs/reference/generation_tasks.md."
    )


def _find_encoder(name: str) -> hub.ModelFiles:
    if name:
        return hub.locate(name)
    try:
        return hub.locate(_PAPER_ENCODER)
    except InputError:
        note(f"{_PAPER_ENCODER} is not available, so {_GEOQUERY_ENCODER} is used.")
        return hub.locate(_GEOQUERY_ENCODER)


def _open_grid(config: EvaluateConfig, loaded: dict[str, LoadedTask]) -> Grid:
    settings = {
        f"{key} for {name}": value
        for name, task in loaded.items()
        for key, value in task.settings.items()
    }
    settings["command"] = "subsa evaluate"
    return Grid.open(config.output_dir, settings, describe_run(config), plots=[PLOT])
