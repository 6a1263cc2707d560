"""Gives the ranks of `torchrun`, or of any process group of torch's, a scheduler and servers.

Rank 0 starts `congru run` with this file as its program, and with several hosts the first rank of each starts an agent.
Each copy of this file is a placeholder: it passes its place in the job on to the real rank of the same number, and
lives until that rank has closed its store.
"""

import fcntl
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_START_SECONDS = 600
_PASSED_ON = ("CONGRU_ASSIGNMENT", "CONGRU_RANK", "CONGRU_WORKERS")
_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_PLACEHOLDER = ("--", sys.executable, "-I", __file__)


class Launcher:
    """One real rank's tie to its placeholder. `board` is the key-value store at which torch's ranks meet."""

    def __init__(self, board: Any, rank: int, ranks: int) -> None:
        self._board, self._rank = board, rank
        board.set(f"host {rank}", os.environ.get("GROUP_RANK", socket.gethostname()))
        hosts = [board.get(f"host {other}") for other in range(ranks)]
        self._leaders = [hosts.index(host) for host in hosts]  # By rank: the first rank of its host.
        self._jobs: list[subprocess.Popen[bytes]] = []
        if self._leaders[rank] == rank:
            board.set(f"folder {rank}", tempfile.mkdtemp(prefix="congru-torchrun-"))
        self._folder = Path(os.fsdecode(board.get(f"folder {self._leaders[rank]}")))
        self._lock = (self._folder / f"{rank}.lock").open("w")
        fcntl.lockf(self._lock, fcntl.LOCK_EX)
        (self._folder / f"{rank}.ready").touch()
        if self._leaders[rank] == rank:
            self._start_on_one_host() if len(set(hosts)) == 1 else self._start_on_several_hosts()
        place = self._folder / f"{rank}.json"
        self._wait_for(place)
        os.environ.update(json.loads(place.read_text()))

    def _start(self, *words: str, **variables: str) -> None:
        from congru._program import PROGRAM

        variables |= {"CONGRU_PLACES": str(self._folder)}
        self._jobs.append(subprocess.Popen([PROGRAM, *words, *_PLACEHOLDER], env=os.environ | variables))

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
            cluster = self._folder / "cluster.toml"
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

    def _wait_for(self, path: Path) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not path.exists():
            if time.monotonic() > deadline or any(job.poll() is not None for job in self._jobs):
                raise RuntimeError(
                    "the servers did not start; every rank must make a store, and rank 0 prints any cause"
                )
            time.sleep(0.02)

    def leave(self) -> None:
        """The first rank of a host has started its servers, so it waits for the other ranks to leave too."""
        self._lock.close()
        for job in self._jobs:
            job.wait()
        if self._jobs:
            shutil.rmtree(self._folder, ignore_errors=True)


def join() -> Launcher | None:
    """Makes a rank of another launcher a rank of a Congru job. In any other process it does nothing."""
    if "CONGRU_ASSIGNMENT" in os.environ:
        return None
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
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
    return Launcher(distributed.PrefixStore(attempt, board), rank, ranks) if ranks > 1 else None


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
    _hold_place(Path(os.environ["CONGRU_PLACES"]))
