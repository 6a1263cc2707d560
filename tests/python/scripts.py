"""Runs a user's script in a folder of its own."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

CONGRU = os.environ["CONGRU"]

# kill_once("server") ends a server of the script's own job, and kill_once("rank") the rank that calls it.
PRELUDE = """
import json, os, signal, sys, time, congru, numpy
def kill_once(whom, mark="killed"):
    if whom in sys.argv and not os.path.exists(mark):
        open(mark, "w").close()
        tasks = {} if whom == "rank" else {task["name"]: task["pid"] for task in json.load(open("out/tasks.json"))}
        os.kill(tasks.get("server/0", os.getpid()), signal.SIGKILL)
"""


def cluster(ranks=2, servers=1, *flags):
    return [CONGRU, "run", f"--workers={ranks}", f"--servers={servers}", "--device=cpu", "--out=out", *flags, "--"]


class ScriptTest(unittest.TestCase):
    def setUp(self):
        self.new_folder()

    def new_folder(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, script):
        (self.folder / "script.py").write_text(PRELUDE + textwrap.dedent(script))

    def run_script(self, script, *arguments, on=(), status=0):
        """Any status but 0 will do for `status=None`."""
        self.write(script)
        words = [*on, sys.executable, "script.py", *arguments]
        ended = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=200)
        self.assertTrue(ended.returncode != 0 if status is None else ended.returncode == status, ended.stderr)
        return ended

    def results(self, *given, **options):
        """The distinct lines that its ranks have printed."""
        lines = self.run_script(*given, **options).stdout.splitlines()
        return {line.partition("] ")[2] if line.startswith("[worker") else line for line in lines}

    def refusal(self, *given, **options):
        return self.run_script(*given, **options, status=None).stderr

    def events(self, kind):
        lines = map(json.loads, (self.folder / "out/metrics.jsonl").read_text().splitlines())
        return [line for line in lines if line["event"] == kind]
