"""`hardpt benchmark`: runs the suites that a folder still lacks, and reports them."""

import functools
from pathlib import Path

from hardpt_jax.experiments import audit_suite, loop_suite, reward_suite, speed_suites
from hardpt_jax.experiments.configs import BenchmarkConfig
from hardpt_jax.options import DEFAULT_MODEL
from subsa_jax.experiments import children
from subsa_jax.experiments.trials import hardware
from subsa_jax.models import hub
from subsa_jax.reports import markdown
from subsa_jax.reports.results import Results
from subsa_jax.runtime.outputs import check_writable, make_folder
from subsa_jax.runtime.progress import note
from subsa_jax.runtime.provenance import provenance

# Each suite lists its cases, measures one, and tabulates its records.
_SUITES = {
    "audit": (audit_suite.cases, audit_suite.measure, audit_suite.report),
    "step": (
        speed_suites.step_cases,
        speed_suites.measure_step,
        speed_suites.report_steps,
    ),
    "train": (
        speed_suites.train_cases,
        speed_suites.measure_train,
        speed_suites.report_trains,
    ),
    "rewards": (reward_suite.cases, reward_suite.measure, reward_suite.report),
    "loop": (loop_suite.cases, loop_suite.measure, loop_suite.report),
}


def run_benchmark(config: BenchmarkConfig, *, tasks: Path) -> str:
    """Measures each case in a process of its own. Gives the tables, as Markdown."""
    folder = make_folder("--output_dir", config.output_dir)
    for name in ("results.json", "results.md"):
        check_writable(folder / name)
    about = provenance(config) | {"hardware": children.call(hardware)}
    settings = {
        "--model": hub.locate(config.model, example=DEFAULT_MODEL).identity(),
        "--steps": config.steps,
        "--episodes": config.episodes,
        "hardware": about["hardware"],
    }
    results = Results(folder / "results.json", settings, about)
    for suite in config.suites:
        cases, measure, _ = _SUITES[suite]
        for case, contender in cases(config):
            if not results.get(case, contender):
                note(f"{suite}: {case.work}, {contender}, seed {case.seed}")
                work = functools.partial(measure, config, tasks, case, contender)
                results.add(children.call(work))
    tables = [
        report(records)
        for suite, (_, _, report) in _SUITES.items()
        if (records := [r for r in results.records if r.case.suite == suite])
    ]
    setting = f"{markdown.machine(about)} The model is {config.model}."
    return markdown.write_page(
        folder / "results.md", "HardPT's benchmark", setting, tables
    )
