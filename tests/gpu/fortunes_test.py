"""The main job on real text: two workers with two emulated GPUs each, NCCL between those, and a server."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TEXT = ROOT / "build/fortunes.txt"
STEPS = 60


def train(device):
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ["CONGRU"], "train", ROOT / "examples/fortunes.toml", "--out", folder]
        command += ["--device", device, "--workers", "2", "--servers", "1", "--set", f"train.steps={STEPS}"]
        said = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True).stderr
        return said, [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]


class Fortunes(unittest.TestCase):
    def test_it_learns_and_its_losses_follow_the_cpus(self):
        said, on_gpus = train("cuda")
        _, on_cpu = train("cpu")
        for gpu in range(4):
            self.assertIn(f"cuda:{gpu}", said)
        self.assertEqual([line["event"] for line in on_gpus], ["step"] * STEPS + ["eval"])
        for actual, expected in zip(on_gpus, on_cpu, strict=True):
            self.assertAlmostEqual(actual["loss"], expected["loss"], delta=1e-3, msg=actual)
        self.assertLess(on_gpus[-1]["loss"], on_gpus[0]["loss"] - 0.6)


if __name__ == "__main__":
    if not TEXT.exists():
        print("skipped: bazel-free-scripts/test makes the text")
        sys.exit(77)
    unittest.main()
