"""A job whose processes are threads, to test the code that shares work cheaply."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

from subsa_jax.runtime.hosts import Hosts


def on_hosts(count, work):
    """Calls `work(hosts)` as each process of a job, and lists the results."""
    barrier, slots = threading.Barrier(count, timeout=60), [None] * count

    class Threads(Hosts):
        def gather(self, value):
            slots[self.index] = pickle.dumps(value)
            barrier.wait()
            values = [pickle.loads(slot) for slot in slots]
            barrier.wait()
            return values

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, [Threads(i, count) for i in range(count)]))
