"""A process with a deadline. Nothing that it starts outlives it, and nothing here waits for one that is stuck."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

interrupted_by = 0


def interrupt(number, _frame):
    """Makes every deadline pass."""
    global interrupted_by
    interrupted_by = number


def has_passed(deadline):
    return bool(interrupted_by) or time.monotonic() >= deadline


def family_of(first):
    """Some of Congru's processes have sessions of their own, so the process group alone would miss them."""
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parents[int(name)] = int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1])
    family = [first]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family


class Process:
    """`deadline` may be moved while `lines` is read. Afterwards, `status` is None if the deadline came first."""

    def __init__(self, command, environment, folder, deadline, given=""):
        self.deadline, self.status = deadline, None
        # A file, since a pipe would stay open for as long as any stray child lives.
        with tempfile.NamedTemporaryFile("ab") as output, tempfile.TemporaryFile("w+") as source:
            source.write(given)
            source.seek(0)
            self._output = open(output.name, errors="replace")  # noqa: SIM115
            streams = {"stdin": source, "stdout": output, "stderr": output}
            self._process = subprocess.Popen(
                list(map(str, command)), env=environment, cwd=folder, start_new_session=True, **streams
            )

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        for pid in [*(family_of(self._process.pid) if self._process.poll() is None else ()), -self._process.pid]:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._output.close()

    def lines(self):
        rest = ""
        while True:
            self.status = self._process.poll()
            *whole, rest = (rest + self._output.read()).split("\n")
            yield from whole
            if self.status is not None or has_passed(self.deadline):
                break
            time.sleep(0.02)
        if rest:
            yield rest
