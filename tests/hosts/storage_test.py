"""Checkpoints, saves and Parquet in object storage, for hosts that share no folder."""

import json
import os
import signal
import subprocess
from pathlib import Path

import network
from network import CONGRU, HOSTS, eventually, run
from seaweed import PYTHON, VARIABLES, WEED, Seaweed

JOB = (PYTHON, "-B", Path(__file__).with_name("daily_job.py"))
COUNTER = """
import congru, numpy, sys, time
store = congru.Store(congru.SGD(lr=1))
store.declare_table("table", 1_000_000, 4, bound=0)
for step, _ in store.steps(int(sys.argv[2]), folder=sys.argv[1], checkpoint_steps=5):
    store.push("table", -numpy.ones((1, 4), numpy.float32), [step])
    store.step()
    print(step, flush=True)
    time.sleep(0.01)
"""
DAMAGE = """
import pyarrow.fs
files, path = pyarrow.fs.FileSystem.from_uri("s3://shop/damaged/saves")
names = [one.path for one in files.get_file_info(pyarrow.fs.FileSelector(path, recursive=True))]
files.delete_file(sorted(name for name in names if name.endswith(".safetensors"))[-2])
"""


def output(*words, **variables):
    ended = subprocess.run(
        list(map(str, words)), env=os.environ | variables, capture_output=True, text=True, timeout=200
    )
    return ended.returncode, ended.stdout + ended.stderr


class Storage(network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.seaweed = Seaweed(cls.base / "seaweed")

    def count(self, *words, **variables):
        return output(PYTHON, "-c", COUNTER, *words, **variables)

    def newest_step(self, folder):
        status, text = output(CONGRU, "inspect", folder, "--json", "--verify")
        self.assertEqual(status, 0, text)
        return json.loads(text.splitlines()[0])["step"]

    def test_the_daily_job_has_the_same_bits_through_a_killed_server_and_a_restart_of_the_storage(self):
        run(*JOB, "data")
        run(*JOB, "train", self.folder / "alone")
        for host in HOSTS:
            run(*self.on(host, "mount", "-t", "tmpfs", "none", self.folder))
        flags = ("--launcher=ssh", "--hostfile=hosts", "--workers=3", "--servers=2", "--device=cpu", "--out", self.out)
        program = ("env", f"PYTHONPATH={os.environ['PYTHONPATH']}", *JOB, "train", "s3://shop/hosts", "slowly")
        scheduler = self.start(CONGRU, "run", *flags, "--", *program)
        eventually(lambda: len(self.events("checkpoint")) > 2, self.log.read_text)
        self.assertEqual(self.hosts_at_work(), set(HOSTS))
        os.kill(self.tasks()["server/1"]["pid"], signal.SIGKILL)
        eventually(lambda: self.events("rollback") and len(self.events("checkpoint")) > 5, self.log.read_text)
        self.seaweed.stop()
        self.seaweed.start()
        self.expect_end(scheduler, 0)
        self.assertTrue(any(event["delta"] for event in self.events("checkpoint")))
        expected = output(*JOB, "serve", self.folder / "alone")
        self.assertEqual((0, expected[1]), output(*JOB, "serve", "s3://shop/hosts"))
        written = "".join(
            file.read_text(errors="replace") for file in (self.log, *self.out.rglob("*")) if file.is_file()
        )
        self.assertNotIn("-of-the-test", written)

    def test_one_run_has_a_folder_and_a_killed_one_gives_it_up(self):
        first = self.start(PYTHON, "-c", COUNTER, "s3://shop/one folder", "100000")
        eventually(lambda: "\n20\n" in self.log.read_text(), self.log.read_text)
        self.assertRegex(
            self.count("s3://shop/one folder/", 30)[1], "another program is training in s3://shop/one folder"
        )
        first.kill()
        first.wait()
        last = self.newest_step("s3://shop/one folder") + 7
        status, text = self.count("S3://shop//one folder", last)
        self.assertEqual((status, text.count("resuming")), (0, 1), text)
        check = "import congru; print(congru.SavedModel('s3://shop/one folder').pull('table').sum())"
        self.assertEqual(output(PYTHON, "-c", check), (0, f"{4 * last}.0\n"))

    def test_a_store_that_stays_away_is_reported_and_keeps_its_checkpoint(self):
        trainer = self.start("env", "AWS_MAX_ATTEMPTS=3", PYTHON, "-c", COUNTER, "s3://shop/away", "100000")
        eventually(lambda: "\n20\n" in self.log.read_text(), self.log.read_text)
        self.seaweed.stop()
        try:
            self.expect_end(trainer, 1, "s3://shop/away", "is intact")
        finally:
            self.seaweed.start()
        self.assertGreaterEqual(self.newest_step("s3://shop/away"), 10)

    def test_a_missing_link_falls_back_and_metrics_are_uploaded(self):
        words = (
            CONGRU,
            "run",
            "--device=cpu",
            "--out=s3://shop/logs",
            "--",
            PYTHON,
            "-c",
            COUNTER,
            "s3://shop/damaged",
        )
        for steps in (5, 10, 15, 20):  # One run might skip checkpoints.
            self.assertEqual(output(*words, steps)[0], 0)
        run(PYTHON, "-c", DAMAGE)
        status, text = output(*words, 25)
        self.assertRegex(text, "(?s)it is a delta, and needs .* is missing.* after step 10")
        self.assertEqual((status, self.newest_step("s3://shop/damaged")), (0, 25))
        show = "import pyarrow.fs as f; s, p = f.FileSystem.from_uri('s3://shop/logs/metrics.jsonl'); "
        show += "print(s.open_input_file(p).read())"
        self.assertEqual(output(PYTHON, "-c", show)[1].count('"event":"step"'), 35)

    def test_what_cannot_work_is_refused_without_showing_a_password(self):
        for folder, variables, cause in (
            (
                "s3://shop/x",
                {"AWS_SECRET_ACCESS_KEY": "wrong-of-the-test"},
                "cannot save to s3://shop/x: .*(?i:denied|signature)",
            ),
            ("s3://no-such-bucket/x", {}, "cannot save to s3://no-such-bucket/x"),
            (f"s3://key:{VARIABLES['AWS_SECRET_ACCESS_KEY']}/@shop/x", {}, "no password"),
            ("ftp://shop/x", {}, "such as s3://"),
        ):
            with self.subTest(cause):
                status, text = self.count(folder, 1, **variables)
                self.assertEqual(status, 1)
                self.assertRegex(text, cause)
                self.assertNotIn("-of-the-test", text)


if __name__ == "__main__":
    network.main(WEED, PYTHON)
