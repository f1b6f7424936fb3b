"""The commands as users run them."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from launch.main import COMMANDS, HARDPT_COMMANDS

ROOT = Path(__file__).parents[2]


def run(*command, folder, path=ROOT):
    env = {"PYTHONPATH": str(path), "XDG_CACHE_HOME": str(folder / "cache")}
    env["XLA_FLAGS"] = ""  # Compiles as for users, without conftest.py's short cuts.
    return subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    "name",
    [*(f"subsa {n}" for n in COMMANDS), *(f"hardpt {n}" for n in HARDPT_COMMANDS)],
)
def test_each_script_gives_help_without_loading_jax(name, tmp_path):
    script = ROOT / "launch" / f"{name.replace(' ', '_')}.py"
    result = run(sys.executable, "-X", "importtime", script, "--help", folder=tmp_path)
    assert result.stdout.startswith(f"Usage: {name}")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "absl.flags" in imported
    assert not imported & {"jax", "datasets", "transformers", "matplotlib"}


@pytest.mark.parametrize("typed", ["choose", "select --input=none.csv --budget=1"])
def test_an_error_is_one_line(typed, tmp_path):
    result = run(sys.executable, "-m", "launch.main", *typed.split(), folder=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: There is no ")
    assert result.stderr.count("\n") == 1


def test_the_wheel_selects_from_its_sample_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    junk = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "build", "benchmark", "results"
    )
    shutil.copytree(ROOT, source, ignore=junk)
    built = run(sys.executable, "-m", "build", "-nw", source, folder=tmp_path, path="")
    assert built.returncode == 0, built.stderr
    (wheel,) = source.glob("dist/*.whl")
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    shutil.rmtree(source)
    claimed = {p.name for p in site.iterdir() if p.suffix != ".dist-info"}
    assert claimed == {"subsa_jax", "hardpt_jax", "subsa_commands"}

    # Starts the entry point as an installer's script would, and with no torch.
    script = (
        "import sys, importlib.metadata as m; sys.modules['torch'] = None;"
        "m.distribution('subsa-jax').entry_points['subsa'].load()();"
        "import subsa_jax; print(subsa_jax.__file__, file=sys.stderr)"
    )
    typed = "-c", script, "select", "--preset=demo"
    result = run(sys.executable, *typed, folder=tmp_path, path=site)
    assert len(result.stdout.splitlines()) == 1 + 18, result.stderr
    assert "of the built-in sample" in result.stderr
    assert str(site) in result.stderr
    assert list((tmp_path / "cache/subsa/programs").iterdir())
