"""One script gives the same bits however it is started, and through kills."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from isolation import ONE_HOST, isolated

SCRIPT = Path(__file__).with_name("rank.py")
CONGRU_RUN = [os.environ["CONGRU"], "run", "--workers", "3", "--servers", "2", "--device", "cpu", "--", sys.executable]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
ON_LOOPBACK = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]


def run(launcher, folder, *fault):
    return subprocess.run([*launcher, SCRIPT, folder, *fault], capture_output=True, text=True, timeout=200)


class Cluster(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.alone = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        result = run([sys.executable], cls.alone)
        assert result.returncode == 0, result.stderr
        cls.expected = (cls.alone / "0.result").read_text()

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_same_bits(self, launcher, ranks, *fault):
        result = run(launcher, self.folder, *fault)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual([file.read_text() for file in self.folder.glob("*.result")], [self.expected] * ranks)
        self.assertEqual((self.folder / "killed").exists(), bool(fault))

    def test_the_table_is_at_work(self):
        self.assertIn(int(self.expected.split()[1]), range(20, 41))

    def test_torchrun(self):
        self.assert_same_bits([*isolated(self), ONE_HOST, "sh", *TORCHRUN, *ON_LOOPBACK], 2)

    def test_a_killed_rank(self):
        self.assert_same_bits(CONGRU_RUN, 3, "rank")

    def test_a_killed_server(self):
        self.assert_same_bits(CONGRU_RUN, 3, "server")

    def test_a_save_of_one_process_loads_on_two_servers(self):
        shutil.copytree(self.alone / "saves", self.folder / "saves")
        self.assert_same_bits(CONGRU_RUN, 3)

    def test_an_exception_is_shown_once_and_ends_the_run(self):
        result = run(CONGRU_RUN, self.folder, "raise")
        self.assertNotEqual(result.returncode, 0)
        self.assertEqual((result.stdout + result.stderr).count("Traceback"), 1, result.stderr)
        self.assertIn("no such column", result.stderr)

    def test_models_that_differ_are_refused_by_name(self):
        result = run(CONGRU_RUN, self.folder, "differ")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("top.2.bias", result.stderr)


if __name__ == "__main__":
    unittest.main()
