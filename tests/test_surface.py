"""Pins the public names and flags. A line may be added, but never changed or removed.

After adding to them on purpose: python -m tests.test_surface > tests/stored/surface.txt
"""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import hardpt_jax
import subsa_jax
from launch.main import COMMANDS, HARDPT_COMMANDS
from subsa_jax.runtime import flags
from subsa_jax.selection.methods import METHODS

CONFIGS = Path(subsa_jax.__file__).parents[1] / "configs"


def arguments(name, function):
    yield name
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if own.kind == own.KEYWORD_ONLY else place
        default = "" if own.default is own.empty else f" = {own.default!r}"
        yield f"{name}({where}: {own.name}{default})"


def members(name, value):
    if inspect.isfunction(value):
        yield from arguments(name, value)
    elif dataclasses.is_dataclass(value):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
    elif issubclass(value, Exception):
        yield f"{name} is a {value.__base__.__name__}"
    else:
        # A classifier comes only from `train` or `load`.
        yield from [name] if "Classifier" in name else arguments(name, value)
        for key, method in inspect.getmembers(value, inspect.isfunction):
            yield from () if key[0] == "_" else arguments(f"{name}.{key}", method)


def surface():
    for package in (subsa_jax, hardpt_jax):
        for name in package.__all__:
            yield from members(f"{package.__name__}.{name}", getattr(package, name))
    for program, commands in (("subsa", COMMANDS), ("hardpt", HARDPT_COMMANDS)):
        for command in commands:
            script = importlib.import_module(f"launch.{program}_{command}")
            for group in flags._groups(typing.get_type_hints(script.main)["config"]):
                for flag in group:
                    kind = flag.kind.__name__ + " list" * flag.is_list
                    default = flags._default(flag.field.default)
                    yield f"{program} {command} --{flag.field.name}: {kind}{default}"
    yield from (f"method {name}" for name in METHODS)
    for pattern in ("**/*.flags", "tasks/*.toml"):
        yield from (p.relative_to(CONFIGS).as_posix() for p in CONFIGS.glob(pattern))


def test_the_public_names_and_flags_are_the_pinned_ones():
    pinned = set(
        (Path(__file__).parent / "stored/surface.txt").read_text().splitlines()
    )
    assert not pinned - set(surface()), "This would break users' programs."
    assert not set(surface()) - pinned, "If this is meant to be public, pin it."


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
