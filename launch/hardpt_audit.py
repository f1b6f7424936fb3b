"""Finds the labels that are likely to be wrong. It changes none of them.

hardpt audit --labelled=picks.csv --output=audit.csv
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from hardpt_jax.pipelines.configs import AuditConfig
from subsa_jax.runtime import cluster, flags
from subsa_jax.runtime.progress import note

CONFIGS = Path(__file__).parent.parent / "configs"


def main(config: AuditConfig) -> None:
    from hardpt_jax.pipelines.audit import audit_table

    cluster.cache_programs(config.cache_dir)
    note(audit_table(config, tasks=CONFIGS / "tasks"))


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        AuditConfig,
        arguments,
        command="hardpt audit",
        about=__doc__,
        presets=CONFIGS / "hardpt",
    )


if __name__ == "__main__":
    run(sys.argv[1:])
