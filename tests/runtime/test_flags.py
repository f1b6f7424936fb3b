import dataclasses
from pathlib import Path

import pytest

from subsa_jax import InputError
from subsa_jax.runtime import flags
from subsa_jax.runtime.cluster import HostOptions, initialize_arguments


@dataclasses.dataclass(frozen=True)
class Inner:
    """Inner.

    Attributes:
        is_on: A switch.
        sizes: Some
            sizes.
    """

    is_on: bool | None = None
    sizes: tuple[int, ...] = (1, 2)


@dataclasses.dataclass(frozen=True)
class Outer:
    """Outer.

    Attributes:
        row_count: A count.
        folder: A folder.
        names: Names.
    """

    row_count: int = 3
    folder: Path | None = None
    names: tuple[str, ...] = dataclasses.field(default=(), metadata=flags.REPEATABLE)
    inner: Inner = Inner()


def test_flags_fill_nested_fields():
    typed = "--row-count 5 --folder=a-b --names=x,y --names=z --nois_on --sizes=4,5"
    expected = Outer(5, Path("a-b"), ("x,y", "z"), Inner(False, (4, 5)))
    assert flags.parse(Outer, typed.split(), {}) == expected
    assert flags.parse(Outer, [], {}) == Outer()
    assert flags.flag_values(expected)["sizes"] == [4, 5]


def test_a_flag_beats_a_preset_wherever_it_stands(tmp_path):
    (tmp_path / "p").write_text("# About.\r\n--row-count=8\r\n--is_on\r\n")
    parsed = flags.parse(Outer, ["--row_count=1", "--preset=P"], {"p": tmp_path / "p"})
    assert parsed == Outer(1, inner=Inner(True))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("--row_cuont=1", "no flag --row_cuont. Did you mean --row_count?"),
        ("--row_count=1,000", "--row_count takes a whole number, not '1,000'"),
        ("--is_on=maybe", "--is_on takes true or false"),
        ("--sizes=1,x", "--sizes takes a list with commas, each item a whole number"),
        ("--row_count", "Missing value for flag --row_count"),
        ("a.csv", "'a.csv' belongs to no flag"),
        ("--preset=big", "no --preset=big. Choose from p"),
        ("--flagfile=nowhere", "No such file"),
    ],
)
def test_mistakes_name_the_flag(typed, message):
    with pytest.raises(InputError) as caught:
        flags.parse(Outer, [typed], {"p": Path()})
    assert message in str(caught.value)


def test_help_comes_from_the_docstrings(tmp_path, capsys):
    flags.run(pytest.fail, Outer, ["-h"], command="a b", about="B.", presets=tmp_path)
    assert "--sizes Some sizes. [1,2]" in " ".join(capsys.readouterr().out.split())


def test_explicit_joining_detects_no_cluster_and_binds_one_address():
    options = HostOptions(
        coordinator_address="127.0.0.1:9", num_processes=2, process_id=1
    )
    arguments = initialize_arguments(options)
    assert arguments["cluster_detection_method"] == "deactivate"
    assert arguments["coordinator_bind_address"] == "127.0.0.1:9"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"num_processes": 2}, "give all of"),
        ({"cluster": "pbs"}, "Use tpu or slurm"),
        ({"cluster": "tpu", "process_id": 0}, "not both"),
        (
            {"coordinator_address": "a", "num_processes": 2, "process_id": 0},
            "HOST:PORT",
        ),
        ({"coordinator_address": "a:1", "num_processes": 2, "process_id": 2}, "from 0"),
    ],
)
def test_half_given_host_flags_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        HostOptions(**given)
