"""Reruns the tests marked `many_devices` on four simulated CPU devices."""

import os
import subprocess
import sys

import jax
import pytest

_IS_RERUN = "SUBSA_TEST_ANSWERS" in os.environ


@pytest.mark.many_devices
@pytest.mark.skipif(not _IS_RERUN, reason="checks the second process")
def test_there_are_four_devices():
    assert jax.local_device_count() == 4


@pytest.mark.skipif(_IS_RERUN, reason="starts the second process")
def test_marked_tests_pass_on_four_devices(request, answers_folder):
    marked = [i for i in request.session.items if i.get_closest_marker("many_devices")]
    paths = sorted({__file__, *(str(item.path) for item in marked)})
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "many_devices", *paths],
        cwd=request.config.rootpath,
        env=os.environ
        | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": "4",
            "SUBSA_TEST_ANSWERS": str(answers_folder),
        },
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
