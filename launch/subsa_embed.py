"""Turns a table's texts into vectors, one for each record. A stopped run resumes.

subsa embed --input=messages.csv --output=messages.npy
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from subsa_jax.pipelines.configs import EmbedConfig
from subsa_jax.runtime import cluster, flags
from subsa_jax.runtime.progress import note


def main(config: EmbedConfig) -> None:
    from subsa_jax.pipelines.embed import embed_table

    cluster.cache_programs(config.cache_dir)
    with cluster.joined(config.hosts) as hosts:
        summary = embed_table(config, hosts)
        if hosts.index == 0:
            note(summary)


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        EmbedConfig,
        arguments,
        command="subsa embed",
        about=__doc__,
        presets=Path(__file__).parent.parent / "configs",
    )


if __name__ == "__main__":
    run(sys.argv[1:])
