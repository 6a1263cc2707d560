"""The click example learns, and gives the same bits and scores on a cluster and through kills at random moments.

KILLS sets the number of such runs, and RATINGS names a file of real ratings to use.
"""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import torch
from scripts import cluster

import congru
import congru.torch

EXAMPLE = Path(__file__).parents[2] / "examples/clicks.py"
sys.path.insert(0, str(EXAMPLE.parent))
from clicks import Clicks  # noqa: E402


def write_ratings(path):
    """A tenth are noise, so that the score stops rising."""
    draw = random.Random(1)
    pairs = [(draw.randrange(50), draw.randrange(80), draw.random() < 0.1) for _ in range(20_000)]
    lines = [
        f"{user} {film} {1 + 4 * ((user + film + noise) % 2)} {at}\n" for at, (user, film, noise) in enumerate(pairs)
    ]
    path.write_text("".join(["user film rating time\n", *lines]))
    return path


def weights_in(save):
    model = Clicks()
    congru.torch.Optimizer(model, congru.Adam(), tables=congru.RowWiseAdagrad()).load(save)
    return {name: value.tolist() for name, value in model.state_dict().items()}


def children_of(pid):
    with contextlib.suppress(OSError):
        return [
            int(one) for task in Path(f"/proc/{pid}/task").iterdir() for one in (task / "children").read_text().split()
        ]
    return []


class Example(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        ratings = os.environ.get("RATINGS") or write_ratings(cls.folder / "ratings")
        cls.command = [sys.executable, EXAMPLE, "--data", ratings, "--folder"]
        cls.first_day = subprocess.check_output([*cls.command, "monday"], cwd=cls.folder, text=True)
        cls.command += ["tuesday", "--start", "monday/best"]
        cls.expected = cls.outcome(subprocess.check_output(cls.command, cwd=cls.folder, text=True))

    @classmethod
    def outcome(cls, printed):
        found = (
            set(re.findall("held-out.*", printed)),
            *(weights_in(cls.folder / "tuesday" / one) for one in ("run", "best")),
        )
        shutil.rmtree(cls.folder / "tuesday")
        return found

    def start(self):
        words = [*cluster(3, 2), *self.command]
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(words, cwd=self.folder, stdout=log, stderr=log, process_group=0)

    def finish(self, job):
        status, log = job.wait(200), (self.folder / "log").read_text()
        (self.folder / "log").unlink()
        self.assertEqual(status, 0, log)
        self.assertTrue(self.outcome(log) == self.expected, log)
        return log

    def strike(self, job, victim):
        """The job's agent is its child, and the tasks are the agent's."""
        if victim == "job":
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()
            return self.start()
        for pid in (task for agent in children_of(job.pid) for task in children_of(agent)):
            with contextlib.suppress(OSError):
                process = Path(f"/proc/{pid}")
                marks = (process / "environ").read_bytes().split(b"\0") + (process / "cmdline").read_bytes().split(
                    b"\0"
                )
                if victim.encode() in marks:
                    os.kill(pid, signal.SIGKILL)
        return job

    def wait_for(self, job, pattern, count):
        while len(re.findall(pattern, (self.folder / "log").read_text())) < count and job.poll() is None:
            time.sleep(0.002)

    def test_it_learns_and_stops_early(self):
        best, *scores = map(float, re.findall(r"\d\.\d+", self.first_day))
        self.assertGreater(best, 0.77 if "RATINGS" in os.environ else 0.85)
        self.assertEqual(scores[-3], best)

    def test_kills_change_nothing(self):
        began = time.monotonic()
        self.finish(self.start())
        seconds, epochs = time.monotonic() - began, len(next(iter(self.expected[0])).partition(":")[2].split())
        for run in range(int(os.environ.get("KILLS", 3))):
            draw, job = random.Random(run), self.start()
            victim = [f"CONGRU_RANK={draw.randrange(3)}", f"server/{draw.randrange(2)}", "job"][run % 3]
            # Evaluations and gaps are short, so most kills aim at them. The last epoch is left, so that none is late.
            if mark := draw.choice(["", "", "checkpoint in", "checkpoint in", "evaluated"]):
                self.wait_for(job, mark, draw.randint(1, epochs - 1))
            time.sleep(draw.uniform(0, 0.05) if mark else draw.uniform(0.3, 0.7 * seconds))
            log = self.finish(self.strike(job, victim))
            print(json.dumps({"run": run, "victim": victim, "after": mark, "lost": log.count("was lost")}), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    unittest.main()
