"""Labels a table with a language model, from your labelled rows. A stopped run resumes.

subsa prompt --model=HuggingFaceTB/SmolLM2-135M-Instruct --labelled=picks.csv \\
    --input=messages.csv --output=predictions.csv
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from subsa_jax.pipelines.prompt_config import PromptConfig
from subsa_jax.runtime import cluster, flags
from subsa_jax.runtime.progress import note

CONFIGS = Path(__file__).parent.parent / "configs"


def main(config: PromptConfig) -> None:
    from subsa_jax.pipelines.prompt import label_rows

    cluster.cache_programs(config.cache_dir)
    with cluster.joined(config.hosts) as hosts:
        summary = label_rows(config, hosts, tasks=CONFIGS / "tasks")
        if hosts.index == 0:
            note(summary)


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        PromptConfig,
        arguments,
        command="subsa prompt",
        about=__doc__,
        presets=CONFIGS,
    )


if __name__ == "__main__":
    run(sys.argv[1:])
