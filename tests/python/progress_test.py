"""What a program's run shows, and what it keeps for scripts."""

import contextlib
import json
import os
import pty
import subprocess
import sys
import unittest

from scripts import ScriptTest, cluster

LOGS = """
store = congru.Store(); store.declare_table("items", 1234, 1); store.declare_table("users", None, 1, max_rows=8)
for step, part in store.steps(20, slices=2, folder="saves"):
    if "slow" in sys.argv and store.rank == 1: time.sleep(0.05)
    store.push("users", numpy.ones((1, 1), "f"), [2 * step + part])
    store.step(weight=1 + 2 * part, log={"loss": step + 4 * part, "step": 7})
"""


class Progress(ScriptTest):
    def test_a_run_shows_its_steps_tables_and_checkpoints(self):
        said = self.run_script(LOGS, on=cluster(2, 2, "--trace=trace.json")).stderr
        for line in ("items 1,234 rows", r"step 20/20  loss [\d.]+ .* steps/s", r"users 8 rows \(32 evicted\)"):
            self.assertRegex(said, line)
        self.assertRegex(said, "step 20: checkpoint in .*saves")
        self.assertNotIn("is slow", said)
        logged = [(event["step"], event["loss"], event["log/step"]) for event in self.events("step")]
        self.assertEqual(logged, [(step + 1, step + 3, 7) for step in range(20)])
        last = {"event": "table", "step": 20, "name": "users", "rows": 8, "evictions": 32}
        self.assertEqual(self.events("table")[-1], last)
        self.assertEqual([event["step"] for event in self.events("checkpoint")], [20])
        self.assertIn(b"train/loss", next((self.folder / "out/tensorboard").iterdir()).read_bytes())
        names = {event.get("args", {}).get("name") for event in json.loads((self.folder / "trace.json").read_text())}
        self.assertLessEqual({"worker/0", "server/1", "scheduler"}, names)

    def test_a_slow_rank_is_named(self):
        self.assertIn("worker/1 is slow", self.run_script(LOGS, "slow", on=cluster()).stderr)

    def test_by_itself_a_script_shows_them_only_on_a_terminal(self):
        self.assertEqual(self.run_script(LOGS).stderr, "")
        self.new_folder()
        self.write(LOGS)
        reader, writer = pty.openpty()
        subprocess.run([sys.executable, "script.py"], cwd=self.folder, stderr=writer, check=True)
        os.close(writer)
        said = b""
        with open(reader, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while part := terminal.read(1 << 16):
                said += part
        self.assertRegex(said.decode(), r"(?s)\[#*-*\] step 1/20  loss 3 .*step 20/20.*users 8 rows")


if __name__ == "__main__":
    unittest.main()
