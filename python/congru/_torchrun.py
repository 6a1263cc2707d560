"""Gives the ranks of `torchrun` a scheduler and servers.

Rank 0 starts `congru run` with this file as its program. Each copy of it is a placeholder: it passes its place in the
job on to the real rank of the same number, and lives until that rank has closed its store.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_START_SECONDS = 600
_PASSED_ON = ("CONGRU_ASSIGNMENT", "CONGRU_RANK", "CONGRU_WORKERS")


class Launcher:
    """One real rank's tie to its placeholder."""

    def __init__(self, rank: int, ranks: int) -> None:
        from congru._program import PROGRAM

        # The ranks of one attempt have the same parent, and no others have it.
        port, restarts = os.environ.get("MASTER_PORT"), os.environ.get("TORCHELASTIC_RESTART_COUNT")
        attempt = f"{os.getuid()}-{os.getppid()}-{port}-{restarts}"
        self._folder = Path(tempfile.gettempdir(), f"congru-torchrun-{attempt}")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        if self._folder.lstat().st_uid != os.getuid():
            raise RuntimeError(f"{self._folder} belongs to another user; set TMPDIR to a folder of your own")
        self._lock = (self._folder / f"{rank}.lock").open("w")
        fcntl.lockf(self._lock, fcntl.LOCK_EX)
        (self._folder / f"{rank}.ready").touch()
        self._job = None
        if rank == 0:
            servers = os.environ.get("CONGRU_SERVERS", str(ranks))
            flags = ["--workers", str(ranks), "--servers", servers, "--device", "cpu"]
            self._job = subprocess.Popen([PROGRAM, "run", *flags, "--", sys.executable, "-I", __file__, self._folder])
        place = self._folder / f"{rank}.json"
        self._wait_for(place)
        os.environ.update(json.loads(place.read_text()))

    def _wait_for(self, path: Path) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not path.exists():
            if time.monotonic() > deadline or (self._job and self._job.poll() is not None):
                raise RuntimeError(
                    "the servers did not start; every rank must make a store, and rank 0 prints any cause"
                )
            time.sleep(0.02)

    def leave(self) -> None:
        """Rank 0 hosts the servers, so it waits for the other ranks to leave too."""
        self._lock.close()
        if self._job:
            self._job.wait()
            shutil.rmtree(self._folder, ignore_errors=True)


def join() -> Launcher | None:
    """Under `torchrun`, makes this process a rank of a Congru job. Elsewhere it does nothing."""
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    if "TORCHELASTIC_RUN_ID" not in os.environ or "CONGRU_ASSIGNMENT" in os.environ or ranks == 1:
        return None
    if int(os.environ.get("LOCAL_WORLD_SIZE", ranks)) != ranks:
        raise RuntimeError("under torchrun, all ranks must be on one host; for several hosts, use `congru run`")
    return Launcher(int(os.environ["RANK"]), ranks)


def _hold_place(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The real rank reports it.
    rank = os.environ["CONGRU_RANK"]
    if (folder / f"{rank}.json").exists():
        sys.exit("a rank of torchrun cannot be started again from here; torchrun's --max-restarts resumes the run")
    draft = folder / f"{rank}.draft"
    draft.write_text(json.dumps({name: os.environ[name] for name in _PASSED_ON}))
    draft.rename(folder / f"{rank}.json")
    while not (folder / f"{rank}.ready").exists():
        time.sleep(0.02)
    with (folder / f"{rank}.lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)


if __name__ == "__main__":
    _hold_place(Path(sys.argv[1]))
