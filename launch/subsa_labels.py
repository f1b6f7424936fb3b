"""Merges the files that annotators sent back into one labelled table.

subsa labels --input='returned/*.xlsx' --input=export.json --output=labelled.xlsx
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from subsa_jax.pipelines.labels_config import LabelsConfig
from subsa_jax.runtime import flags
from subsa_jax.runtime.progress import note


def main(config: LabelsConfig) -> None:
    from subsa_jax.pipelines.labels import merge_labels

    note(merge_labels(config))


def run(arguments: Sequence[str]) -> None:
    flags.run(
        main,
        LabelsConfig,
        arguments,
        command="subsa labels",
        about=__doc__,
        presets=Path(__file__).parent.parent / "configs",
    )


if __name__ == "__main__":
    run(sys.argv[1:])
