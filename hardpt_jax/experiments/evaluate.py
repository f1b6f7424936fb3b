"""`hardpt evaluate`: few-shot runs on a grid of tasks, methods, shots and seeds."""

import dataclasses
import hashlib
import itertools
import random
from pathlib import Path

import numpy as np

from hardpt_jax.agent.groups import NAMES
from hardpt_jax.cloze.model import Backbone
from hardpt_jax.experiments import sampling
from hardpt_jax.experiments.configs import METHODS, EvaluateConfig
from hardpt_jax.options import DEFAULT_MODEL
from hardpt_jax.problem import pose, worded
from hardpt_jax.saved_model import SavedModel
from hardpt_jax.training.stages import Training
from subsa_jax.experiments.comparison import Comparison, mean_deviation
from subsa_jax.experiments.grid import Cell, Grid, Outcome, run_grid
from subsa_jax.experiments.trials import hardware
from subsa_jax.models import hub
from subsa_jax.reports import markdown
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.flags import flag_values
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.runtime.outputs import check_writable, make_folder
from subsa_jax.runtime.progress import Stopwatch
from subsa_jax.runtime.provenance import provenance
from subsa_jax.tasks.definition import Task, read_task
from subsa_jax.tasks.metrics import accuracy
from subsa_jax.tasks.splits import Splits, read_splits

_Opened = dict[str, tuple[Task, Splits]]


def evaluate(config: EvaluateConfig, hosts: Hosts, *, tasks: Path) -> str:
    """Runs the cells that `--output_dir` still lacks, and writes the files there.

    Args:
        config: The flags.
        hosts: The processes, each of which takes its own tasks and seeds.
        tasks: The folder of shipped tasks.

    Returns:
        The tables for every cell in the folder, as Markdown.
    """
    opened = hosts.together(lambda: _open_tasks(config, tasks))
    backbone = hosts.together(
        lambda: Backbone(hub.locate(config.cloze.model, example=DEFAULT_MODEL))
    )
    grid = hosts.together(
        lambda: None if hosts.index else _open_grid(config, opened, backbone.files)
    )
    axes = itertools.product(opened, config.methods, config.shots, config.seeds)
    run_grid(
        list(itertools.starmap(Cell, axes)),
        lambda cell: _run(config, cell, backbone, *opened[cell.task]),
        grid,
        hosts,
    )
    return hosts.together(lambda: _write_report(grid) if grid else "")


def _open_tasks(config: EvaluateConfig, shipped: Path) -> _Opened:
    opened: _Opened = {}
    for name in config.task:
        task = worded(read_task(name, shipped), config.cloze)
        splits = read_splits(task, config.data_dir)
        data = dataclasses.replace(task.data, classes=tuple(splits.classes))
        if task.name in opened:
            raise InputError(f"--task has two tasks named {task.name}. Leave out one.")
        opened[task.name] = dataclasses.replace(task, data=data), splits
    return opened


def _open_grid(config: EvaluateConfig, opened: _Opened, model: hub.ModelFiles) -> Grid:
    folder = make_folder("--output_dir", config.output_dir)
    for name in ("results.json", "results.md"):
        check_writable(folder / name)
    flags = flag_values(config.tuning) | flag_values(config.agent)
    flags |= {
        n: getattr(config, n) for n in ("wrong_labels", "test_rows", "spare_rows")
    }
    settings = {f"--{name}": value for name, value in flags.items()}
    settings |= {"command": "hardpt evaluate", "--model": model.identity()}
    for name, (task, splits) in opened.items():
        rows = [tuple(row) for row in splits.train + splits.test]
        shaping = repr(
            [dataclasses.astuple(task.cloze), splits.classes, len(splits.train), rows]
        )
        digest = hashlib.blake2b(shaping.encode(), digest_size=10).hexdigest()
        settings[f"data or wording for {name}"] = digest
    return Grid(
        folder / "results.json", settings, provenance(config) | {"hardware": hardware()}
    )


def _run(
    config: EvaluateConfig, cell: Cell, backbone: Backbone, task: Task, splits: Splits
) -> Outcome:
    drawn = sampling.draw(splits, cell.budget, config.wrong_labels, cell.seed)
    test = drawn.spare if config.spare_rows else splits.test
    if not test:
        raise InputError(f"{task.name} has no spare rows to score. Lower --shots.")
    if config.test_rows and config.test_rows < len(test):
        test = random.Random(cell.seed).sample(test, config.test_rows)
    problem = pose(task, drawn.train, drawn.validation)
    agent = dataclasses.replace(config.agent, seed=cell.seed)
    options = dataclasses.replace(config.tuning, **METHODS[cell.method])
    fit, watch = Training(problem, backbone, agent, options, Hosts()).run(), Stopwatch()
    with watch.stage("test"):
        model = SavedModel(fit.cloze, problem.classes.labels, {})
        given = (
            model.chances(list(map(sampling.example, test)))[0].argmax(axis=1).tolist()
        )
    score = accuracy([row.label for row in test], given)
    details = {
        "predictions": given,
        "step": fit.step,
        "is_wrong": drawn.is_wrong,
        "groups": fit.findings
        and np.take(NAMES, fit.findings.groups[problem.places]).tolist(),
    }
    return Outcome(
        "accuracy", score.value, score.majority, fit.seconds | watch.seconds, details
    )


def _write_report(grid: Grid) -> str:
    settings, tables = grid.settings, []
    for shots in sorted({cell.budget for cell in grid.outcomes}):
        runs, title = Comparison(grid.outcomes, shots), f"{shots:,} rows a class"
        tables += [
            runs.scores(f"{title}: accuracy in % (mean ± deviation)", mean_deviation),
            runs.differences(f"{title}: against prompt tuning", "prompt_tuning"),
        ]
    setting = (
        f"{markdown.machine(grid.about)} The model is {settings['--model']['name']}, "
        f"and {settings['--wrong_labels']:.0%} of the training labels are wrong."
    )
    return markdown.write_page(
        grid.path.with_name("results.md"), "HardPT's experiments", setting, tables
    )
