"""TensorBoard's own reader against metrics.jsonl."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SKIPPED = 77
ROOT = Path(__file__).resolve().parents[2]
READER = ROOT / "build" / "tensorboard" / "bin" / "python"


class Events(unittest.TestCase):
    def test_hold_the_metrics_of_a_run_that_did_some_steps_twice(self):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        run = Path(tempfile.mkdtemp()) / "run"
        self.addCleanup(shutil.rmtree, run.parent)
        job = ROOT / "tests" / "formats" / "1" / "language" / "job.toml"
        train = [os.environ["CONGRU"], "train", job, "--out", run, "--set=train.warmup=4"]
        subprocess.run([*train, "--set=train.steps=16", "--set=train.checkpoint_steps=9"], check=True)
        shutil.rmtree(run / "checkpoints" / "step-00000016")
        subprocess.run([*train, "--set=train.steps=20"], check=True)

        expected = {}
        for line in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
            if line["event"] == "resume":
                expected = {key: value for key, value in expected.items() if key[1] <= line["step"]}
            if line["event"] == "step":
                speed, rate = line["tokens"] / line["seconds"], 0.02 * min(1, line["step"] / 4)
                figures = {"loss": line["loss"], "norm": line["norm"], "tokens_per_second": speed, "rate": rate}
                expected |= {(f"train/{key}", line["step"]): value for key, value in figures.items()}
            if line["event"] == "eval":
                expected |= {(f"{line['split']}/{key}", line["step"]): line[key] for key in ("loss", "perplexity")}

        events = EventAccumulator(str(run / "tensorboard")).Reload()
        read = [((tag, one.step), one.value) for tag in events.Tags()["scalars"] for one in events.Scalars(tag)]
        self.assertEqual(sorted(key for key, _ in read), sorted(expected))
        self.assertIn(("valid/perplexity", 20), expected)
        for key, value in read:
            self.assertAlmostEqual(value / expected[key], 1, places=6, msg=key)


if __name__ == "__main__":
    if not READER.exists():
        print("skipped: there is no TensorBoard; bazel-free-scripts/install-launchers adds it")
        sys.exit(SKIPPED)
    if Path(sys.prefix) != READER.parents[1]:
        os.execv(READER, [READER, "-B", __file__])
    unittest.main()
