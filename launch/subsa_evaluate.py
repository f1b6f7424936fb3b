"""Reruns the experiments of the Sub-SA paper. A stopped run resumes.

subsa evaluate --preset=quick --task=sst2
subsa evaluate --preset=table1 --data_dir=data
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from subsa_jax.experiments.evaluation.config import EvaluateConfig
from subsa_jax.runtime import cluster, flags

_CONFIGS = Path(__file__).parent.parent / "configs"


def main(config: EvaluateConfig) -> None:
    from subsa_jax.experiments.evaluation.run import evaluate

    cluster.cache_programs(config.cache_dir)
    with cluster.joined(config.hosts) as hosts:
        tables = evaluate(config, hosts, tasks=_CONFIGS / "tasks")
        if hosts.index == 0:
            print(tables)


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        EvaluateConfig,
        arguments,
        command="subsa evaluate",
        about=__doc__,
        presets=_CONFIGS,
    )


if __name__ == "__main__":
    run(sys.argv[1:])
