"""A run folder that each host sees through its own nfs_client.py."""

import os
import signal
import subprocess
from pathlib import Path

import network
from network import CONGRU, HOSTS, ROOT, eventually, run

PYTHON_WITH_FUSE = ROOT / "build" / "fuse" / "bin" / "python"
SSH = ("--launcher", "ssh", "--hostfile", "hosts")


class Nfs(network.Hosts):
    def setUp(self):
        super().setUp()
        export, mount_point, self.faults = (self.folder / name for name in ("export", "nfs", "faults"))
        for folder in (export, mount_point, self.faults):
            folder.mkdir()
        # The test looks at the server's own files, and Congru goes through the clients.
        self.out, self.shared = export / "run", mount_point / "run"
        for prefix in ([], *map(self.on, HOSTS)):
            script = Path(__file__).with_name("nfs_client.py")
            client = subprocess.Popen([*prefix, PYTHON_WITH_FUSE, "-B", script, export, mount_point, self.faults])
            self.addCleanup(client.wait)
            self.addCleanup(client.terminate)
            mounted = [*prefix, "mountpoint", "-q", mount_point]
            eventually(lambda words=mounted: subprocess.run(words).returncode == 0, "a mount")

    def train(self, *more, host=None):
        prefix = self.on(host, "env", "--chdir", self.folder) if host else []
        return self.start(*prefix, CONGRU, "train", "job.toml", "--out", self.shared, *more)

    def test_a_cluster_trains_through_a_rollback_although_hosts_remember_missing_names(self):
        (self.faults / "rename").write_text("*")
        for host in HOSTS:
            subprocess.run(self.on(host, "test", "-e", self.shared))
        scheduler = self.train(*SSH, "--set", "train.steps=1000000")
        self.await_progress()
        eventually(lambda: list(self.out.glob("checkpoints/*/manifest.json")), self.log.read_text)
        os.kill(self.tasks()["server/1"]["pid"], signal.SIGKILL)
        eventually(lambda: self.events("rollback"), self.log.read_text)
        self.assertGreater(self.events("rollback")[0]["step"], 0)
        self.await_progress()
        scheduler.send_signal(signal.SIGINT)
        self.expect_end(scheduler, 128 + signal.SIGINT)
        self.expect_bits_of_one_process()

    def test_a_host_that_has_looked_too_early_still_resumes_and_predicts(self):
        self.out.mkdir()
        for host, name in (("a", "run.json"), ("a", "checkpoints"), ("b", "job.toml"), ("b", "model.safetensors")):
            subprocess.run(self.on(host, "test", "-e", self.shared / name))
        self.expect_end(self.train("--set", "train.steps=20"), 0)
        self.expect_end(self.train(host="a"), 0, "after step 20")
        predicted = run(*self.on("b", CONGRU, "predict", self.shared), input="w1\n", capture_output=True, text=True)
        self.assertEqual(predicted.stderr, "")

    def test_files_that_are_still_open_keep_no_folder_from_being_replaced(self):
        self.expect_end(self.train("--set", "train.steps=20"), 0)
        held = [
            next(self.shared.glob("checkpoints/step-00000020/shard-*")),
            next((self.shared / "token-ids").iterdir()),
        ]
        (self.folder / "train.txt").touch()  # So it is read again.
        with held[0].open(), held[1].open():
            self.expect_end(self.train("--set", "train.steps=80"), 0)
            self.assertEqual(len(list(self.out.rglob(".removed-*"))), 2)
        self.expect_end(self.train("--set", "train.steps=100"), 0)
        self.assertEqual(list(self.out.rglob(".removed-*")), [])
        self.expect_bits_of_one_process()

    def test_an_error_that_only_close_reports_is_never_missed(self):
        self.expect_end(self.train("--set", "train.steps=20"), 0)
        model = (self.out / "model.safetensors").read_bytes()
        (self.folder / "train.txt").touch()  # So it is read again.
        for pattern in (
            "*/token-ids.partial/*",
            "*/run.json*",
            "*/vocab.json*",
            "*/shard-*",
            "*/manifest*",
            "*/model.*",
        ):
            with self.subTest(pattern):
                (self.faults / "close").write_text(pattern)
                self.expect_end(self.train(), 1, "Disk quota exceeded")
                self.assertEqual((self.out / "model.safetensors").read_bytes(), model)
        (self.faults / "close").write_text("*/tensorboard/*")
        self.expect_end(self.train(), 0, "warning:", "Disk quota exceeded")
        self.expect_bits_of_one_process()

    def test_a_file_that_was_replaced_while_it_was_read_is_read_again(self):
        self.expect_end(self.train("--set", "train.steps=20"), 0)
        for pattern in ("*/run.json", "*/manifest.json", "*/shard-*"):
            (self.faults / "stale").write_text(pattern)
            self.expect_end(self.train("--set", "train.steps=20"), 0, "after step 20")
            self.assertFalse((self.faults / "stale").exists())

    def test_a_run_goes_on_when_another_host_removes_its_metrics(self):
        scheduler = self.train("--set", "train.steps=1000000")
        self.await_progress()
        (self.out / "metrics.jsonl").unlink()
        self.await_progress()
        scheduler.send_signal(signal.SIGINT)
        self.expect_end(scheduler, 128 + signal.SIGINT)

    def test_a_refused_job_leaves_no_folder(self):
        self.expect_end(self.train("--workers", "2", "--servers", "0"), 3)
        self.assertFalse(self.out.exists())


if __name__ == "__main__":
    network.main(PYTHON_WITH_FUSE, needs_device="/dev/fuse")
