"""Resuming a grid, and the tables made from one."""

import json
import shutil
from pathlib import Path

import pytest
from scipy import stats

from subsa_jax import InputError
from subsa_jax.experiments.comparison import Comparison, mean_max_min
from subsa_jax.experiments.evaluation.report import write_report
from subsa_jax.experiments.grid import Cell, Grid, Outcome, run_grid
from subsa_jax.runtime.hosts import Hosts
from tests.threads import on_hosts

CELLS = [Cell("t", method, 5, seed) for method in "ab" for seed in range(3)]


def outcome(score, majority=0.5):
    return Outcome("accuracy", score, majority, {}, {})


def test_a_stopped_grid_runs_only_what_it_lacks(tmp_path):
    ran = []

    def run(cell):
        if len(ran) == 2:
            ran.append(None)
            raise KeyboardInterrupt
        ran.append(cell)
        return outcome(cell.seed / 10)

    def opened():
        return Grid(tmp_path / "r.json", {"--model": "m"}, {})

    with pytest.raises(KeyboardInterrupt):
        run_grid(CELLS, run, opened(), Hosts())
    run_grid(CELLS, run, opened(), Hosts())
    assert sorted(filter(None, ran)) == CELLS
    assert opened().outcomes == {cell: outcome(cell.seed / 10) for cell in CELLS}


def test_processes_share_the_cells_by_seed(tmp_path):
    grid = Grid(tmp_path / "r.json", {}, {})

    def job(hosts):
        own = None if hosts.index else grid
        run_grid(CELLS, lambda _: outcome(hosts.index), own, hosts)

    on_hosts(2, job)
    assert grid.outcomes == {cell: outcome(cell.seed % 2) for cell in CELLS}


def test_changed_settings_are_refused_but_new_ones_join(tmp_path):
    path = tmp_path / "r.json"
    Grid(path, {"a": (1, 2)}, {}).add(CELLS[0], outcome(1))
    Grid(path, {"b": 1}, {}).add(CELLS[1], outcome(1))
    assert len(Grid(path, {"a": (1, 2)}, {}).outcomes) == 2
    with pytest.raises(InputError, match="differs in a"):
        Grid(path, {"a": (1, 3), "b": 1}, {})


@pytest.mark.parametrize(
    "saved",
    [
        "",
        "3",
        json.dumps({"format_version": 1, "records": []}),
        json.dumps({"format": "evaluation", "format_version": 2, "cells": []}),
    ],
)
def test_another_file_is_refused_and_kept(tmp_path, saved):
    (tmp_path / "r.json").write_text(saved)
    with pytest.raises(InputError, match="no results that can be resumed"):
        Grid(tmp_path / "r.json", {}, {})
    assert (tmp_path / "r.json").read_text() == saved


def test_version_1_still_opens(tmp_path):
    shutil.copy(Path(__file__).with_name("stored") / "evaluation_v1.json", tmp_path)
    grid = Grid(tmp_path / "evaluation_v1.json", {}, {})
    found = grid.outcomes[Cell("sst2", "subsa", 2, 0)]
    assert (found.metric, len(found.details["picks"])) == ("accuracy", 2)
    assert f"| subsa          | {100 * found.score:.1f}" in write_report(grid)


def compared(**scores):
    outcomes = {
        Cell(*name.split("_"), 5, seed): outcome(score, 0.5 + seed / 10)
        for name, every in scores.items()
        for seed, score in enumerate(every)
    }
    return Comparison(outcomes | {Cell("t", "a", 6, 0): outcome(0)}, 5)


def test_scores_are_mean_max_and_min_above_the_majority_class():
    table = compared(t_a=[0.5, 0.9, 0.55], t_b=[0.25]).scores("", mean_max_min)
    assert [row["t"] for row in table.rows] == [
        "65.0/90.0/50.0",
        "25.0",
        "60.0/70.0/50.0",
        "1–3",
    ]


def test_leads_are_paired_by_seed():
    base, ours = [0.5, 0.9, 0.7, 0.1], [0.53, 0.94, 0.72]
    runs = compared(t_r=base, t_a=ours, u_r=base, u_a=[0.4, 0.95], t_b=[0.6], t_c=base)
    t, u, both, lone, same = runs.differences("", "r").rows
    low, high = stats.ttest_rel(ours, base[:3]).confidence_interval()
    assert t["95% interval"] == f"{100 * low:+.1f} to {100 * high:+.1f}"
    assert (t["Seeds"], t["Lead"], t["Verdict"]) == ("3", "+3.0", "better")
    assert (u["Lead"], u["Verdict"]) == ("-2.5", "not shown to differ")
    assert (both["Task"], both["Seeds"], both["Lead"]) == ("mean of 2", "2", "+0.5")
    assert lone["Verdict"] == "needs two seeds"
    assert same["Verdict"] == "not shown to differ"


def test_like_leads_on_two_seeds_prove_nothing():
    (row,) = compared(t_r=[0.25, 0.5], t_a=[0.5, 0.75]).differences("", "r").rows
    assert row["Verdict"] == "needs more seeds"
