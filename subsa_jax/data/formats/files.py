"""Finds a file's format from its name, and reads its lines."""

import codecs
import functools
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from subsa_jax.runtime.errors import InputError, first_line

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx", "txt")
MAX_LINE_CHARACTERS = 200_000_000
_ALIASES = {"ndjson": "jsonl", "tab": "tsv"}
# UTF-16 without a byte-order mark would pass as UTF-8, and looks like this.
_EVERY_OTHER_NUL = re.compile(r"\x00?[^\x00]\x00[^\x00]\x00")


def format_named(name: str) -> str:
    """Gives the format that an extension or a flag means, or "" if none."""
    name = name.strip(" .").lower()
    name = _ALIASES.get(name, name)
    return name if name in FORMATS else ""


def format_of(path: Path) -> str:
    """Gives the format that a file's name implies, or "" if none."""
    return format_named(Path(path.stem).suffix if is_gzipped(path) else path.suffix)


def is_gzipped(path: Path) -> bool:
    """Tells whether the name ends in .gz."""
    return path.suffix.strip().lower() == ".gz"


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Streams lines with their endings, which are LF, CRLF or CR."""
    opener = gzip.open if is_gzipped(path) else open
    number = 0
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with opener(path, "rt", encoding=codec, newline="") as file:
            read_line = functools.partial(file.readline, MAX_LINE_CHARACTERS + 1)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number} is over {MAX_LINE_CHARACTERS:,} "
                        "characters long. Save the table with one row a line."
                    )
                if number == 1 and _EVERY_OTHER_NUL.match(line):
                    raise InputError(
                        f"{path} is full of NUL bytes, so it is not {encoding} text. "
                        "If it is UTF-16, pass --encoding=utf-16-le."
                    )
                yield line
    except LookupError as error:
        raise InputError(
            f"--encoding={encoding} is not a text encoding. "
            "Common ones are utf-8, cp1252, latin-1 and utf-16."
        ) from error
    except UnicodeError as error:
        # Decoding runs a block ahead of the lines handed out.
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)
        raise InputError(
            f"{path}, line {number + 1} is not {encoding} text. Name the file's "
            "encoding, such as --encoding=cp1252, latin-1 or utf-16, or, if it is "
            "not a text file, its --input_format."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. "
            "Check that the file is readable, whole and named for what it is."
        ) from error


def empty_file(where: object) -> InputError:
    """Makes the error for a file with nothing in it."""
    return InputError(f"{where} is empty. Export or download it again.")
