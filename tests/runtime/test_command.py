"""How a command ends when it is interrupted, or when the disk is full."""

import contextlib
import dataclasses
import errno
import gc
import io
import os
import signal
import sys

import numpy as np
import pytest

from subsa_jax.data.embeddings.files import write_matrix
from subsa_jax.data.writing import write_table
from subsa_jax.runtime.command import Command
from subsa_jax.runtime.outputs import atomic_write


@dataclasses.dataclass(frozen=True)
class NoFlags:
    pass


def exit_status(work):
    command = Command(
        name="subsa test",
        description="",
        example="",
        everyday_flags=(),
        config_class=NoFlags,
        main=lambda _: work(),
    )
    try:
        command.run([])
    except SystemExit as error:
        return error.code
    finally:
        gc.collect()  # A real exit also frees whatever the traceback held.


def in_a_collection(number):
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(number)

    gc.callbacks.append(callback)
    # `gc.collect` does nothing while another thread's collection is in progress.
    while callback in gc.callbacks:
        gc.collect(0)


def in_a_finalizer(number):
    class Garbage:
        def __del__(self):
            signal.raise_signal(number)

    Garbage()


def in_a_dropped_file(number):
    class File(io.RawIOBase):
        def close(self):  # Before Python 3.13, its errors are not even reported.
            signal.raise_signal(number)

    File()


def in_an_import(number):
    try:
        signal.raise_signal(number)
    except BaseException as error:
        raise ImportError("initialization failed") from error


def in_an_optional_import(number):
    with contextlib.suppress(ImportError):
        in_an_import(number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "interrupt",
    [
        signal.raise_signal,
        in_a_collection,
        in_a_finalizer,
        in_a_dropped_file,
        in_an_import,
        in_an_optional_import,
    ],
)
def test_an_interrupt_leaves_the_output_untouched(tmp_path, capsys, number, interrupt):
    output = tmp_path / "out.csv"
    output.write_text("old")

    def work():
        with atomic_write(output) as scratch:
            scratch.write_text("new")
            interrupt(number)

    before = signal.signal(number, signal.default_int_handler)  # It may be ignored.
    assert exit_status(work) == 128 + number
    assert signal.signal(number, before) is signal.default_int_handler
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.xlsx", "a.npy"])
def test_a_full_disk_is_one_line(tmp_path, capsys, monkeypatch, name):
    resource = pytest.importorskip("resource")

    output = tmp_path / name
    output.write_text("old")
    values = np.random.default_rng(0).random((3000, 1))
    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # It would be cut short too.

    def work():
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            if name == "a.npy":
                write_matrix(str(output), values)
            else:
                write_table(output, [{"value": value} for (value,) in values])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert exit_status(work) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: Cannot write {output}")
    assert "Free some space" in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        ValueError("RESOURCE_EXHAUSTED: [OS error 28: ENOSPC No space left on device]"),
    ],
)
def test_a_library_that_fills_the_disk_gives_one_line(capsys, error):
    def work():
        raise error

    assert exit_status(work) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "No space left on device. Free some space" in line
