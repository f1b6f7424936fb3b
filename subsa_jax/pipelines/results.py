"""Writes a command's table, and beside it a record of the run."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from subsa_jax.data import locations, writing
from subsa_jax.data.tables import Record
from subsa_jax.runtime.provenance import provenance

RUN_FORMAT, RUN_VERSION = "subsa-run", 1


def check_results(output: str, inputs: Iterable[str]) -> None:
    """Refuses, before any long work, results that could not be written."""
    if output:
        inputs = list(filter(None, inputs))
        writing.check_table_output(output, inputs=inputs)
        locations.check_output(_run_record(output), inputs=inputs)


def write_results(
    output: str,
    records: Sequence[Record] | writing.Reread,
    config: Any,
    facts: dict[str, Any],
) -> None:
    """Writes both files; or, with no output named, only CSV to standard output."""
    if not output:
        writing.write_table(None, records)
        return
    run = {"format": RUN_FORMAT, "version": RUN_VERSION, **provenance(config), **facts}
    # The record lands only if the table has.
    with locations.writing(_run_record(output)) as file:
        file.write(json.dumps(run, indent=2).encode() + b"\n")
        with locations.staged(output) as path:
            writing.write_table(path, records)


def _run_record(output: str) -> str:
    return f"{output}.run.json"
