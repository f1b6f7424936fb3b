"""Starts JAX for a command: alone, or as one of the processes of a job."""

import contextlib
import dataclasses
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from subsa_jax.runtime.errors import InputError, first_line, report
from subsa_jax.runtime.hosts import Hosts, LostHostError

_ADDRESS = re.compile(r"\S+:\d{1,5}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HostOptions:
    """How to join a job of several processes. With none given, a process is alone.

    Attributes:
        coordinator_address: HOST:PORT of process 0, to join a job of several.
        num_processes: How many processes that job has.
        process_id: Which of them this is, from 0.
        coordinator_bind: HOST:PORT on which process 0 listens, if not the
            coordinator's address.
        cluster: Instead of the flags above, "tpu" or "slurm" to have JAX find the
            other processes.
        local_device_ids: The GPUs of this machine that this process uses.
        host_timeout: Seconds of silence after which a process counts as dead.
        join_timeout: Seconds to wait for all the processes to start.
    """

    coordinator_address: str = ""
    num_processes: int | None = None
    process_id: int | None = None
    coordinator_bind: str = ""
    cluster: str = ""
    local_device_ids: tuple[int, ...] = ()
    host_timeout: int = 60
    join_timeout: int = 300

    def __post_init__(self) -> None:
        object.__setattr__(self, "cluster", self.cluster.lower())
        address, count = self.coordinator_address, self.num_processes
        given = [bool(address), count is not None, self.process_id is not None]
        trio = "--coordinator_address, --num_processes and --process_id"
        if self.cluster not in ("", "tpu", "slurm"):
            raise InputError(f"--cluster={self.cluster} is unknown. Use tpu or slurm.")
        if self.cluster and any(given):
            raise InputError(f"Give either --cluster, or {trio}; not both.")
        if any(given) and not all(given):
            raise InputError(f"To join a job, give all of {trio}.")
        for name in ("coordinator_address", "coordinator_bind"):
            if (value := getattr(self, name)) and not _ADDRESS.fullmatch(value):
                raise InputError(f"--{name}={value} must be written HOST:PORT.")
        if count is not None and self.process_id not in range(count):
            raise InputError(
                f"--process_id={self.process_id} is not one of --num_processes={count}."
                " Number them from 0."
            )
        if min(self.host_timeout, self.join_timeout) < 1:
            raise InputError("--host_timeout and --join_timeout must be 1 or more.")

    def check_output(self, output: str) -> None:
        """Refuses standard output for a job, whose libraries print there too."""
        if (self.cluster or self.coordinator_address) and not output:
            raise InputError("A job of several processes needs --output. Name a file.")


def default_cache_dir() -> str:
    """Gives the folder for embeddings and compiled programs that may be deleted."""
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return str(Path(home, "subsa"))


def cache_programs(cache_dir: str) -> None:
    """Keeps compiled programs on disk, unless JAX has its own folder for them."""
    import jax

    if cache_dir and not jax.config.values["jax_compilation_cache_dir"]:
        folder = Path(cache_dir, "programs").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(folder))
    # Ours each compile in under JAX's threshold of a second, but there are many.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextlib.contextmanager
def joined(options: HostOptions) -> Iterator[Hosts]:
    """Joins the job, if there is one. A failure inside ends all of its processes."""
    if not (options.cluster or options.coordinator_address):
        yield Hosts()
        return
    import jax

    # Else JAX swallows SIGTERM, to let a training loop save a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**initialize_arguments(options))
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Could not join the job: {first_line(error)}. Check --cluster or "
            "--coordinator_address, and that every process has started."
        ) from error
    try:
        yield Hosts(jax.process_index(), jax.process_count())
    except BaseException as error:
        if isinstance(error, InputError | LostHostError | MemoryError):
            report(error)
        elif isinstance(error, Exception):
            traceback.print_exc()
        if isinstance(error, InputError):  # All have it, so all can leave in order.
            jax.distributed.shutdown()
        # An ordinary exit would wait for the others, and they for this one.
        sys.stderr.flush()
        os._exit(1)


def initialize_arguments(options: HostOptions) -> dict[str, Any]:
    """Translates the options for `jax.distributed.initialize`."""
    arguments: dict[str, Any] = {
        "local_device_ids": options.local_device_ids or None,
        "coordinator_bind_address": (
            options.coordinator_bind or options.coordinator_address or None
        ),
        "initialization_timeout": options.join_timeout,
        "heartbeat_timeout_seconds": options.host_timeout,
        "shutdown_timeout_seconds": options.host_timeout,
    }
    if options.cluster:
        # JAX tells a Cloud TPU pod from one on Kubernetes only when left to look.
        method = "slurm" if options.cluster == "slurm" else None
        return arguments | {"cluster_detection_method": method}
    return arguments | {
        "cluster_detection_method": "deactivate",
        "coordinator_address": options.coordinator_address,
        "num_processes": options.num_processes,
        "process_id": options.process_id,
    }
