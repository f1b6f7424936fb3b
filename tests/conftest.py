"""Runs chosen tests on four simulated CPU devices as well as on the machine's own.

A process cannot change its number of devices, so `test_many_devices.py` runs the
tests marked `many_devices` again in a second process. To mark a whole module:

    pytestmark = pytest.mark.many_devices

To run any tests that way by hand: `JAX_NUM_CPU_DEVICES=4 pytest PATHS`.
"""

import contextlib
import gc
import hashlib
import json
import os
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

# The tests' programs are small and many, so compiling takes longer than running.
_XLA_FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
]
if metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag it lacks.
    _XLA_FLAGS += [
        "--xla_cpu_use_fusion_emitters=false",
        "--xla_cpu_parallel_codegen_split_count=1",
    ]
os.environ.setdefault("XLA_FLAGS", " ".join(_XLA_FLAGS))

# The workers and the processes that tests start compile many of the same functions.
# They inherit this cache, which lasts for one run.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _compilation_cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _compilation_cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

# The workers fill the cores, and idle threads of PyTorch and BLAS spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The workers share any GPU, of which each would otherwise reserve three quarters.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Tracing makes many objects, and each full collection walks every imported library.
gc.set_threshold(100_000, 20, 100)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "many_devices: also run on four simulated CPU devices"
    )


def pytest_collection_modifyitems(items):
    # The longest test goes first, so that other workers run beside it.
    items.sort(key=lambda item: item.path.name != "test_many_devices.py")


@pytest.fixture(scope="session")
def answers_folder(tmp_path_factory):
    if given := os.environ.get("SUBSA_TEST_ANSWERS"):
        return Path(given)
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def same_on_any_devices(request, answers_folder):
    """Returns a check that a marked test's JSON value is equal in both processes."""
    path = answers_folder / hashlib.sha256(request.node.nodeid.encode()).hexdigest()

    def check(value):
        scratch = path.with_suffix(f".{os.getpid()}")
        scratch.write_text(json.dumps(value))
        with contextlib.suppress(FileExistsError):  # The first to finish sets it.
            path.hardlink_to(scratch)
        assert json.loads(json.dumps(value)) == json.loads(path.read_text())

    return check
