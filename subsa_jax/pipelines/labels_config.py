"""The flags of `subsa labels`."""

import dataclasses

from subsa_jax.data.annotation.options import ClassOptions
from subsa_jax.data.formats.base import TableOptions
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.flags import REPEATABLE, without


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelsConfig:
    """The flags of `subsa labels`.

    Attributes:
        input: What came back: a filled sheet, an export of Label Studio or doccano,
            an audit or an earlier merge. A file or a glob; may be given several times.
        output: The labelled table, in the format of its extension. Without it, CSV
            on standard output.
        original: What went out, or the table that it was picked from, to restore
            cells that a spreadsheet changed and to name deleted rows. A file or a
            glob; may be given several times.
    """

    input: tuple[str, ...] = dataclasses.field(default=(), metadata=REPEATABLE)
    output: str = ""
    original: tuple[str, ...] = dataclasses.field(default=(), metadata=REPEATABLE)
    labels: ClassOptions = ClassOptions()
    table: TableOptions = dataclasses.field(
        default=TableOptions(), metadata=without("split", "subset")
    )

    def __post_init__(self) -> None:
        if not self.input:
            raise InputError("Name the files that came back, as in --input=picks.xlsx.")
        self.labels.check_apart(self.table.text_columns)
