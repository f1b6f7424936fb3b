"""Runs a command whose absl flags are the fields of a frozen dataclass.

A field that is itself a dataclass adds its own fields as flags. Each flag's help is
its entry under "Attributes:" in the docstring. Nothing here imports JAX.
"""

import dataclasses
import difflib
import inspect
import os
import re
import signal
import sys
import textwrap
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from absl import flags

from subsa_jax.runtime.errors import InputError, report

Config = TypeVar("Config")

# As a field's metadata: the flag may be given several times, and all values count.
REPEATABLE = {"repeatable": True}

_DEFINERS: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    Path: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}
_WANTED = {int: "a whole number", float: "a number", bool: "true or false"}


class _Flag(NamedTuple):
    field: dataclasses.Field[Any]
    kind: type  # Of the value, or of each item of a list.
    is_list: bool
    help: str


def without(*names: str) -> dict[str, Any]:
    """As a nested dataclass's metadata: these of its fields are no flags here."""
    return {"without": names}


def run(
    main: Callable[[Config], None],
    config_class: type[Config],
    arguments: Sequence[str],
    *,
    command: str,
    about: str | None,
    presets: Path,
) -> None:
    """Calls `main` with the flags' values, or prints the help or a one-line error.

    Args:
        main: Does the work.
        config_class: Holds the flags and their defaults.
        arguments: What follows the command's name.
        command: That name, such as "subsa select".
        about: The top of the help.
        presets: The folder in which `--preset=NAME` finds `select_NAME.flags`.
    """
    prefix = f"{command.split()[-1]}_"
    files = sorted(presets.glob(f"{prefix}*.flags"))
    named = {file.stem.removeprefix(prefix): file for file in files}
    # Unwinding on SIGTERM removes any half-written file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if {"-h", "-help", "--help", "--helpfull", "--helpshort"} & set(arguments):
            print(_help(config_class, command, about or "", list(named)))
        else:
            main(parse(config_class, arguments, named))
        sys.stdout.flush()
    except (InputError, MemoryError) as error:
        report(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # Piped into `head`; the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def parse(
    config_class: type[Config], arguments: Sequence[str], presets: dict[str, Path]
) -> Config:
    """Reads flags. A preset overrides the defaults, and every flag overrides it."""
    values = _parsed(config_class, arguments)
    if values.preset:
        if values.preset.lower() not in presets:
            remedy = f"Choose from {', '.join(presets)}" if presets else "Leave it out"
            raise InputError(f"There is no --preset={values.preset}. {remedy}.")
        first = f"--flagfile={presets[values.preset.lower()]}"
        values = _parsed(config_class, [first, *arguments])
    return _built(config_class, values)


def flag_values(config: Any) -> dict[str, Any]:
    """Gives every flag's value in a config, in forms that JSON can hold."""
    values: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            values |= flag_values(value)
        elif isinstance(value, tuple):
            values[field.name] = list(value)
        else:
            values[field.name] = str(value) if isinstance(value, Path) else value
    return values


def _parsed(config_class: type, arguments: Sequence[str]) -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_string("preset", "", "A preset.", flag_values=values)
    known = {f.field.name: f for group in _groups(config_class) for f in group}
    for name, flag in known.items():
        define = flags.DEFINE_list if flag.is_list else _DEFINERS[flag.kind]
        if flag.field.metadata.get("repeatable"):
            define = flags.DEFINE_multi_string
        define(name, None, flag.help, flag_values=values)
    try:
        expanded = values.read_flags_from_files(list(arguments))
        extra = values(["", *map(_with_underscores, expanded)])[1:]
    except flags.UnrecognizedFlagError as error:
        near = difflib.get_close_matches(error.flagname.lower(), [*known, "preset"], 1)
        remedy = f"Did you mean --{near[0]}?" if near else "See --help."
        raise InputError(f"There is no flag --{error.flagname}. {remedy}") from error
    except (flags.Error, UnicodeError) as error:
        fault = str(error).splitlines()[0]
        if match := re.match(r"flag --(\w+)=(.*?): ", fault):
            wanted = _WANTED.get(known[match[1]].kind, "a list with commas")
            fault = f"--{match[1]} takes {wanted}, not {match[2]!r}"
        raise InputError(f"{fault.removeprefix('ERROR:: ')}. See --help.") from error
    if extra:
        raise InputError(
            f"{extra[0]!r} belongs to no flag. Write each as --name=value, with "
            "quotes round a glob or a value that has spaces."
        )
    return values


def _with_underscores(argument: str) -> str:
    return re.sub(r"^--[\w-]+", lambda m: "--" + m[0][2:].replace("-", "_"), argument)


def _built(config_class: type[Config], values: flags.FlagValues) -> Config:
    given = {name: _built(kind, values) for name, kind in _nested(config_class)}
    for flag in next(_groups(config_class)):
        name = flag.field.name
        if name not in values or (value := values[name].value) is None:
            continue
        try:
            items = map(flag.kind, filter(None, value)) if flag.is_list else ()
            given[name] = tuple(items) if flag.is_list else flag.kind(value)
        except ValueError as error:
            raise InputError(
                f"--{name} takes a list with commas, each item {_WANTED[flag.kind]}, "
                f"not {','.join(value)!r}."
            ) from error
    return config_class(**given)


def _nested(config_class: type) -> list[tuple[str, Any]]:
    hints = typing.get_type_hints(config_class).items()
    return [(name, kind) for name, kind in hints if dataclasses.is_dataclass(kind)]


def _groups(config_class: Any, hidden: Sequence[str] = ()) -> Iterator[list[_Flag]]:
    """Yields a dataclass's own flags, then those of each dataclass in it."""
    section = (inspect.getdoc(config_class) or "").partition("Attributes:")[2]
    helps = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE))
    hints, own = typing.get_type_hints(config_class), []
    for field in dataclasses.fields(config_class):
        kind = hints[field.name]
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            kind = typing.get_args(kind)[0]
        is_list = typing.get_origin(kind) is tuple
        if not dataclasses.is_dataclass(kind) and field.name not in hidden:
            text = " ".join(helps[field.name].split())
            own.append(
                _Flag(field, kind.__args__[0] if is_list else kind, is_list, text)
            )
    yield own
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    for name, kind in _nested(config_class):
        yield from _groups(kind, fields[name].metadata.get("without", ()))


def _help(config_class: type, command: str, about: str, presets: list[str]) -> str:
    def entry(name: str, text: str) -> str:
        first = f"  --{name} ".ljust(24)
        return textwrap.fill(text, 88, initial_indent=first, subsequent_indent=" " * 24)

    blocks = [f"Usage: {command} --name=value ...", about.strip()]
    for group in _groups(config_class):
        lines = [entry(f.field.name, f.help + _default(f.field.default)) for f in group]
        blocks.append("\n".join(lines))
    lines = [entry("flagfile", "A file of flags, one a line.")]
    if presets:
        lines.append(entry("preset", f"A shipped flag file: {', '.join(presets)}."))
    return "\n\n".join([*blocks, "\n".join(lines)])


def _default(value: Any) -> str:
    if value in (None, "", (), dataclasses.MISSING):
        return ""
    shown = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return f" [{shown}]"
