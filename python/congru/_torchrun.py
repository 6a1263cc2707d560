"""Gives the ranks of `torchrun`, or of any process group of torch's, a scheduler and servers.

Rank 0 starts `congru run` with this file as its program, and with several hosts the first rank of each starts an agent.
Each copy of this file is a placeholder: it passes its place in the job on to the real rank of the same number, and
lives until that rank has closed its store. If the scheduler starts a placeholder again, the real rank runs its script
again, in the same process.
"""

import contextlib
import fcntl
import json
import multiprocessing
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_START_SECONDS, _RESTART_SECONDS = 600, 60
_PASSED_ON = ("CONGRU_ASSIGNMENT", "CONGRU_RANK", "CONGRU_WORKERS")
_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_AGAIN = "CONGRU_LAUNCHER"  # For the script's next start in this process.
_PLACEHOLDER = ("--", sys.executable, "-I", __file__)


class Launcher:
    """One real rank's tie to its placeholder."""

    def __init__(self, rank: int, folder: str, lock: int, jobs: list[int], may_start_again: bool) -> None:
        """`jobs` are the processes that this rank has started. While it holds `lock`, it is alive."""
        self._rank, self._folder, self._lock, self._jobs = rank, Path(folder), lock, jobs
        self._may_start_again, self._has_left = may_start_again, False
        if not self._await_place(_START_SECONDS):
            raise RuntimeError("the servers did not start; every rank must make a store, and rank 0 prints any cause")
        os.environ.update(json.loads(self._place.read_text()))
        self._place.unlink()
        if not may_start_again:
            (self._folder / f"{rank}.last").touch()

    @property
    def _place(self) -> Path:
        return self._folder / f"{self._rank}.json"

    def _await_place(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._place.exists():
            if time.monotonic() > deadline or any(map(_has_ended, self._jobs)) or not self._folder.exists():
                return False
            time.sleep(0.02)
        return True

    def start_again_if_asked(self) -> None:
        """After the store has lost its run. It returns only if the run is over."""
        may_start_again, self._may_start_again = self._may_start_again, False
        if not may_start_again or _has_group() or not self._await_place(_RESTART_SECONDS):
            return
        for child in multiprocessing.active_children():
            child.kill()
        sys.stdout.flush()
        sys.stderr.flush()
        os.set_inheritable(self._lock, True)
        variables = {name: value for name, value in os.environ.items() if name not in _PASSED_ON}
        variables[_AGAIN] = json.dumps([self._rank, str(self._folder), self._lock, self._jobs, True])
        os.chdir(f"/proc/{os.getppid()}/cwd")  # The script may have left the folder that torchrun started it in.
        os.execve(sys.executable, sys.orig_argv, variables)

    def leave(self) -> None:
        """The first rank of a host has started its servers, so it waits for the other ranks to leave too."""
        if self._has_left:
            return
        self._has_left = True
        with contextlib.suppress(FileNotFoundError):  # The job has ended.
            (self._folder / f"{self._rank}.left").touch()
        os.close(self._lock)
        for job in self._jobs:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(job, 0)
        if self._jobs:
            shutil.rmtree(self._folder, ignore_errors=True)


def _has_group() -> bool:
    distributed: Any = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def _has_ended(process: int) -> bool:
    return os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


@contextlib.contextmanager
def _after_earlier_attempts() -> Iterator[None]:
    """torchrun does not wait for a dead rank's job, which may still be saving. A job inherits this name."""
    with socket.socket(socket.AF_UNIX) as name:
        deadline = time.monotonic() + _START_SECONDS
        while "TORCHELASTIC_RUN_ID" in os.environ and not name.getsockname() and time.monotonic() < deadline:
            try:
                name.bind(f"\0congru-torchrun-{os.getppid()}")
            except OSError:
                time.sleep(0.1)
        name.set_inheritable(True)
        yield


class _Start:
    """Starts the job. `board` is the key-value store at which torch's ranks meet."""

    def __init__(self, board: Any, rank: int, ranks: int) -> None:
        self._board, self._rank = board, rank
        board.set(f"host {rank}", os.environ.get("GROUP_RANK", socket.gethostname()))
        hosts = [board.get(f"host {other}") for other in range(ranks)]
        self._leaders = [hosts.index(host) for host in hosts]  # By rank: the first rank of its host.
        self.jobs: list[int] = []
        if self._leaders[rank] == rank:
            board.set(f"folder {rank}", tempfile.mkdtemp(prefix="congru-torchrun-"))
        self.folder = Path(os.fsdecode(board.get(f"folder {self._leaders[rank]}")))
        self.lock = os.open(self.folder / f"{rank}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.lockf(self.lock, fcntl.LOCK_EX)
        (self.folder / f"{rank}.ready").touch()
        if self._leaders[rank] == rank:
            with _after_earlier_attempts():
                self._start_on_one_host() if len(set(hosts)) == 1 else self._start_on_several_hosts()

    def _start(self, *words: str, **variables: str) -> None:
        from congru._program import PROGRAM

        variables |= {"CONGRU_PLACES": str(self.folder)}
        self.jobs.append(
            os.posix_spawn(
                PROGRAM,
                [str(PROGRAM), *words, *_PLACEHOLDER],
                os.environ | variables,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        )

    def _sizes(self) -> list[str]:
        ranks = str(len(self._leaders))
        return ["--workers", ranks, "--servers", os.environ.get("CONGRU_SERVERS", ranks), "--device", "cpu"]

    def _start_on_one_host(self) -> None:
        self._start("run", *self._sizes())

    def _start_on_several_hosts(self) -> None:
        leaders = sorted(set(self._leaders))
        secret = os.environ.get("CONGRU_SECRET")
        if self._rank == 0:
            shared = "" if secret else secrets.token_hex(32)
            with socket.create_server(("", 0)) as free:
                port = free.getsockname()[1]
            cluster = self.folder / "cluster.toml"
            cluster.write_text(
                "".join(f'[[hosts]]\nname = "host{leader}"\n' for leader in leaders)
                + "".join(
                    f'[[rules]]\ntasks = ["worker/{rank}"]\nhosts = ["host{leader}"]\n'
                    for rank, leader in enumerate(self._leaders)
                )
            )
            flags = ["--launcher", "manual", "--set", f"cluster.listen=:{port}"]
            self._start("run", str(cluster), *self._sizes(), *flags, CONGRU_SECRET=secret or shared)
            host = os.environ.get("MASTER_ADDR", socket.gethostname())
            for leader in leaders:
                self._board.set(f"job {leader}", f"{f'[{host}]' if ':' in host else host}:{port} {shared}")
        address, _, shared = self._board.get(f"job {self._rank}").decode().partition(" ")
        self._board.set(f"job {self._rank}", "")  # Whoever can reach the board can read it.
        self._start("join", address, "--name", f"host{self._rank}", CONGRU_SECRET=shared or secret or "")


def join() -> Launcher | None:
    """Makes a rank of another launcher a rank of a Congru job. In any other process it does nothing."""
    if "CONGRU_ASSIGNMENT" in os.environ:
        return None
    if again := os.environ.pop(_AGAIN, None):
        return Launcher(*json.loads(again))
    distributed: Any = sys.modules.get("torch.distributed")
    if _has_group():
        board = distributed.distributed_c10d._get_default_store()
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
    elif not (sizes := [name for name in _SIZES if int(os.environ.get(name) or 1) > 1]):
        return None
    elif "TORCHELASTIC_RUN_ID" in os.environ and "WORLD_SIZE" in os.environ:
        import torch.distributed

        distributed = torch.distributed
        board, rank, ranks = next(distributed.rendezvous("env://"))
    else:
        raise RuntimeError(
            f"{sizes[0]} says that this is one of several ranks, which would each train a model of their own; call "
            "torch.distributed.init_process_group first, or start them with congru run; or unset it to train alone"
        )
    attempt = f"congru {os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
    if ranks == 1:
        return None
    start = _Start(distributed.PrefixStore(attempt, board), rank, ranks)
    # A process group cannot be made twice.
    return Launcher(rank, str(start.folder), start.lock, start.jobs, not _has_group())


def _hold_place(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The real rank reports it.
    rank = os.environ["CONGRU_RANK"]
    refusal = "this rank cannot be started again from here; torchrun's --max-restarts resumes the run"
    if (folder / f"{rank}.last").exists():
        sys.exit(refusal)
    draft = folder / f"{rank}.draft"
    draft.write_text(json.dumps({name: os.environ[name] for name in _PASSED_ON}))
    draft.rename(folder / f"{rank}.json")
    while not (folder / f"{rank}.ready").exists():
        time.sleep(0.02)
    with (folder / f"{rank}.lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
    (folder / f"{rank}.last").touch()
    sys.exit(0 if (folder / f"{rank}.left").exists() else "the rank's process has died")


if __name__ == "__main__":
    _hold_place(Path(os.environ["CONGRU_PLACES"]))
