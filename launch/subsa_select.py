"""Chooses the rows of a table that are worth labelling.

subsa select --input=messages.csv --budget=100 --output=picks.csv
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from subsa_jax.pipelines.configs import SelectConfig
from subsa_jax.runtime import cluster, flags
from subsa_jax.runtime.progress import note
from subsa_jax.selection.methods import METHODS


def main(config: SelectConfig) -> None:
    from subsa_jax.pipelines.select import select_rows

    cluster.cache_programs(config.cache_dir)
    with cluster.joined(config.hosts) as hosts:
        summary = select_rows(config, hosts)
        if hosts.index == 0:
            note(summary)


def run(arguments: Sequence[str]) -> None:
    methods = "".join(f"\n  {name:<13}{m.summary}" for name, m in METHODS.items())
    flags.run(
        main,
        SelectConfig,
        arguments,
        command="subsa select",
        about=f"{__doc__}\nMethods:{methods}",
        presets=Path(__file__).parent.parent / "configs",
    )


if __name__ == "__main__":
    run(sys.argv[1:])
