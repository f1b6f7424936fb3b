"""Classifies the rows of a table of any length.

hardpt predict --model_dir=model --input=messages.csv --output=predictions.csv
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from hardpt_jax.pipelines.configs import PredictConfig
from subsa_jax.runtime import cluster, flags
from subsa_jax.runtime.progress import note

CONFIGS = Path(__file__).parent.parent / "configs"


def main(config: PredictConfig) -> None:
    from hardpt_jax.pipelines.predict import predict_table

    cluster.cache_programs(config.cache_dir)
    with cluster.joined(config.hosts) as hosts:
        summary = predict_table(config, hosts)
        if hosts.index == 0:
            note(summary)


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        PredictConfig,
        arguments,
        command="hardpt predict",
        about=__doc__,
        presets=CONFIGS / "hardpt",
    )


if __name__ == "__main__":
    run(sys.argv[1:])
