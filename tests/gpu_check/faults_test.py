"""Faults planted in emulated GPUs show in the report, and cost only the parts that meet them."""

import subprocess
import unittest

from support import BUILD, GPU_CHECK, CheckTest


class Faults(CheckTest):
    def with_fault(self, fault, *words):
        """On the second GPU, which only NcclOnEveryGpu uses."""
        settings = f"fault={fault} fault_gpu=1"
        return self.check(GPU_CHECK, "--built", BUILD, "--emulated=2", *words, CONGRU_EMULATOR=settings)

    def test_a_hang(self):
        # With a longer limit, Congru would end the hang itself.
        ended = self.with_fault("hung_collective", "--limit=15", "nccl", "reviews")
        self.assertEqual(ended, (1, {"nccl": "TIMED OUT", "reviews": "PASSED"}))
        self.assertRegex(self.read("summary.txt"), r"NcclOnEveryGpu\.\w+: TIMED OUT")

    def test_a_wrong_result(self):
        ended = self.with_fault("wrong_product", "nccl", "reviews")
        self.assertEqual(ended, (1, {"nccl": "FAILED", "reviews": "PASSED"}))
        self.assertIn("1 passed", next(line for line in self.read("summary.txt").split("\n") if "1 failed" in line))
        self.assertRegex(self.read("summary.txt"), r"NcclOnEveryGpu\.\w+: FAILED")
        self.assertIn("Result: FAILED on emulated GPUs. Nothing has run on a real one.", self.read("summary.txt"))
        self.assertNotIn("tokens/s", self.read("training.log"))

    def test_no_gpu(self):
        self.assertEqual(self.check(GPU_CHECK, "--built", BUILD, "--emulated=0"), (3, {}))

    def test_wrong_arguments_are_refused(self):
        for words in (["--emulated", "two"], ["--emulated=-1"], ["sped"], ["--pack=a", "--report=b"]):
            self.assertEqual(subprocess.run([GPU_CHECK, *words], capture_output=True).returncode, 2, words)


if __name__ == "__main__":
    unittest.main()
