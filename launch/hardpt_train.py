"""Prompt-tunes a classifier on a few imperfect labels. A stopped run resumes.

hardpt train --labelled=picks.csv --model_dir=model
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from hardpt_jax.pipelines.configs import TrainConfig
from subsa_jax.runtime import cluster, flags
from subsa_jax.runtime.progress import note

CONFIGS = Path(__file__).parent.parent / "configs"


def main(config: TrainConfig) -> None:
    from hardpt_jax.pipelines.train import train_model

    cluster.cache_programs(config.cache_dir)
    with cluster.joined(config.hosts) as hosts:
        summary = train_model(config, hosts, tasks=CONFIGS / "tasks")
        if hosts.index == 0:
            note(summary)


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        TrainConfig,
        arguments,
        command="hardpt train",
        about=__doc__,
        presets=CONFIGS / "hardpt",
    )


if __name__ == "__main__":
    run(sys.argv[1:])
