"""A clock that stands still until the test moves it, for what the product waits for by itself.

The programs that follow it are the product's own objects, linked with tools/clock.c.
"""

import ctypes
import mmap
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait

from rig.host import BUILD, wait_until


class Clock:
    def __init__(self, bin_dir):
        self.bin_dir, self.path = bin_dir, bin_dir / "clock"
        self.path.write_bytes(bytes(16))
        with self.path.open("r+b") as file:
            shared = mmap.mmap(file.fileno(), 16)
        self.unix_ms, self.ahead_ms = (ctypes.c_uint64.from_buffer(shared, at) for at in (0, 8))
        self.unix_ms.value = time.time_ns() // 1_000_000
        self.govern("core")

    def govern(self, role):
        """A runner also needs `mount` in its profile."""
        shutil.copyfile(BUILD / f"tests/{role}-clocked", self.bin_dir / f"cordon-{role}")

    @property
    def mount(self):
        return {"host": str(self.path), "path": "/clock"}

    def skip(self, seconds):
        """Between two jobs of a sandbox, 30 seconds in all look like its runner's silence."""
        self.unix_ms.value += round(seconds * 1000)

    def step(self, seconds):
        """Sets the date, while no time passes."""
        self.ahead_ms.value += seconds * 1000

    def run_until(self, condition):
        """For what takes the product a few short waits, such as filling a pool."""
        return wait_until(lambda: self.skip(0.01) or condition())

    def run_during(self, action):
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(action)
            while not wait([outcome], 0.01).done:
                self.skip(0.01)
        return outcome.result()
