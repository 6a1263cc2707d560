"""What the tests of the check share."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.getenv("CONGRU", ROOT / "build/congru")).parent
GPU_CHECK = ROOT / "bazel-free-scripts/gpu-check"


class CheckTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.report = self.folder / "report"

    def check(self, *command, **variables):
        """The exit status, and each part's verdict."""
        words = list(map(str, (*command, "--report", self.report)))
        self.ended = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True, cwd=self.folder)
        self.assertEqual(self.ended.stderr, "")
        verdicts = re.findall(r"(?m)^(PASSED|FAILED|TIMED OUT|NOT RUN|PARTLY RUN) +(\S+) ", self.read("summary.txt"))
        print(self.ended.stdout)
        return self.ended.returncode, {part: verdict for verdict, part in verdicts}

    def read(self, name):
        return (self.report / name).read_text()
