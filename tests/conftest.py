"""Runs chosen tests on four simulated CPU devices as well as on the machine's own.

A process's device count is fixed, so `test_many_devices.py` runs the tests marked
`many_devices` again in a second process. To mark a whole module:

    pytestmark = pytest.mark.many_devices

To run any tests that way by hand: `JAX_NUM_CPU_DEVICES=4 pytest PATHS`.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "many_devices: also run on four simulated CPU devices"
    )


def pytest_collection_modifyitems(items):
    # The second process checks the answers that this one records, so it goes last.
    items.sort(key=lambda item: item.path.name == "test_many_devices.py")


@pytest.fixture(scope="session")
def answers_folder(tmp_path_factory):
    return Path(os.environ.get("SUBSA_TEST_ANSWERS") or tmp_path_factory.mktemp("a"))


@pytest.fixture
def same_on_any_devices(request, answers_folder):
    """Gives a check that a marked test's JSON value is the same in both processes."""
    path = answers_folder / hashlib.sha256(request.node.nodeid.encode()).hexdigest()

    def check(value):
        if not path.exists():
            path.write_text(json.dumps(value))
        assert json.loads(json.dumps(value)) == json.loads(path.read_text())

    return check
