"""`congru manifest` on Kubernetes' real control plane. See kubernetes_cluster.py for what is played."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import network
from kubernetes_cluster import JOBS, PODS, PROGRAMS, Cluster
from network import CONGRU, EXAMPLES, ROOT, eventually, run
from seaweed import VARIABLES, WEED, Seaweed

PYTHON_WITH_TORCH = ROOT / "build" / "torch" / "bin" / "python"
EVICTIONS = 25
TASKS = ("scheduler", "worker-0", "server-0", "worker-1", "server-1")
SIZE = ("--workers", "2", "--servers", "2", "--set", "cluster.timeout_seconds=3")
ENDLESS = ("--set", "train.steps=1000000")
APART = '[[rules]]\ntasks = "server/*"\nplace = "apart"\n'
RULES = """[[hosts]]
name = "n1"
gpus = 4
labels = { rack = "r1" }
[[hosts]]
name = "n2"
labels = { rack = "r2" }
[[rules]]
tasks = "server/*"
place = "apart"
by = "rack"
[[rules]]
tasks = "worker/*"
place = "together"
hosts = "n1"
[[rules]]
tasks = "*"
place = "apart"
labels = { rack = "r1" }
prefer = true
"""


class Kubernetes(network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.cluster = Cluster(cls.base, ["n1", "n2"])

    def setUp(self):
        super().setUp()
        # The volume is mounted here, as on a user's machine, and the job is in a folder of it.
        volume = self.cluster.volume = self.folder / "volume"
        volume.mkdir()
        run("mount", "-t", "tmpfs", "none", volume)
        self.folder = shutil.copytree(self.folder, volume / "project", ignore=shutil.ignore_patterns("volume"))
        self.out = self.folder / "runs" / "book"
        self.cluster.held.clear()

    def tearDown(self):
        self.delete_objects()
        super().tearDown()

    def delete_objects(self):
        run("kubectl", "delete", "jobs,services,configmaps", "--selector=congru/run", capture_output=True)
        self.expect(lambda: not self.cluster.call(PODS)["items"])

    def expect(self, holds):
        eventually(holds, self.cluster.logs)

    def manifest(self, *more):
        words = (CONGRU, "manifest", "--out", self.out, *more)
        return run(*words, cwd=self.folder, capture_output=True, text=True).stdout

    def apply(self, objects, *more):
        words = ["kubectl", "apply", "--validate=strict", "--filename=-", *more]
        return subprocess.run(words, input=objects, capture_output=True, text=True)

    def deploy(self, *more):
        objects = self.manifest(*more)
        applied = self.apply(objects)
        self.assertEqual(applied.returncode, 0, applied.stderr)
        return objects

    def await_progress(self):
        goal = len(self.events("step")) + 25
        self.expect(lambda: len(self.events("step")) > goal)

    def evict(self, task, vanishes=False):
        self.expect(lambda: self.cluster.running(task))
        (pod,) = self.cluster.running(task)
        if vanishes:
            # The pod ends only after it is evicted, or Kubernetes would take its end for a failure of its own.
            pod.stopping = True
        self.cluster.evict(pod)
        if vanishes:
            pod.vanish()
        self.expect(lambda: pod.process.poll() is not None)

    def evict_each_in_turn(self, await_work):
        for count, task in zip(range(EVICTIONS), itertools.cycle(TASKS)):
            await_work()
            # One turn in five has no warning.
            self.evict(task, vanishes=count // len(TASKS) == 2)
            self.expect(lambda task=task: self.cluster.running(task))

    def expect_all_jobs(self, end):
        self.expect(lambda: set(self.cluster.job_ends().values()) == {end})
        self.assertEqual(self.cluster.running(), [])

    def expect_no_failure_counted(self):
        self.assertEqual({job["status"].get("failed", 0) for job in self.cluster.call(JOBS)["items"]}, {0})

    def test_the_api_server_takes_gpus_and_every_kind_of_rule(self):
        (self.folder / "rules.toml").write_text(RULES)
        objects = self.manifest("job.toml", "rules.toml", "--device", "cuda")
        self.assertEqual(self.apply(objects, "--dry-run=server").stderr, "")
        self.assertNotEqual(self.apply(objects.replace("topologyKey", "topology"), "--dry-run=server").returncode, 0)

    def test_a_job_trains_through_evictions_to_the_same_bits(self):
        (self.folder / "rules.toml").write_text(APART)
        objects = self.deploy("job.toml", "rules.toml", *SIZE, *ENDLESS)

        def await_work():
            self.await_progress()
            self.expect(lambda: len(self.tasks()) == len(TASKS))

        self.evict_each_in_turn(await_work)
        self.await_progress()
        servers = [pod for pod in self.cluster.call(PODS)["items"] if "server" in pod["metadata"]["name"]]
        self.assertEqual(sorted(pod["spec"]["nodeName"] for pod in servers), ["n1", "n2"])
        self.assertNotEqual((self.out / "secret").stat().st_mode & 0o060, 0)
        # The next scheduler gets a job that ends soon.
        self.cluster.held.add("scheduler")
        self.evict("scheduler")
        steps = max(event["step"] for event in self.events("step")) + 30
        self.assertEqual(self.apply(objects.replace("steps = 1000000", f"steps = {steps}")).returncode, 0)
        self.cluster.held.clear()
        self.expect_all_jobs("Complete")
        self.expect_no_failure_counted()
        self.expect_bits_of_one_process()

    def test_a_pytorch_program_trains_through_evictions_to_the_same_bits(self):
        if not (PYTHON_WITH_TORCH.exists() and (CONGRU.parent / "python" / "congru").exists()):
            self.skipTest("this build has no Python package")
        program = (PYTHON_WITH_TORCH, "-B", Path(__file__).with_name("pod_program.py"))
        (self.folder / "slow").touch()
        self.deploy(*SIZE, "--device", "cpu", "--", *program, ".")

        def await_work():
            for mark in self.folder.glob("*.at-work"):
                mark.unlink()
            self.expect(lambda: len(list(self.folder.glob("*.at-work"))) == 2)

        self.evict_each_in_turn(await_work)
        await_work()
        (self.folder / "slow").unlink()
        self.expect_all_jobs("Complete")
        self.expect_no_failure_counted()
        alone = self.folder / "alone"
        alone.mkdir()
        run(*program, alone, env={**os.environ, "PYTHONPATH": CONGRU.parent / "python"})
        results = [file.read_text() for file in self.folder.glob("*.result")]
        self.assertEqual(results, [(alone / "0.result").read_text()] * 2)

    def test_a_program_with_object_storage_needs_no_volume(self):
        if not WEED.exists() or not PYTHON_WITH_TORCH.exists():
            self.skipTest("it takes SeaweedFS and the Python package")
        self.addCleanup(Seaweed(self.base / "seaweed").stop)
        keys = {**VARIABLES, "CONGRU_SECRET": "a secret that is long enough to be one"}
        run(
            "kubectl",
            "create",
            "secret",
            "generic",
            "shop",
            *(f"--from-literal={key}={text}" for key, text in keys.items()),
        )
        self.out, job = "s3://shop/runs/daily", (PYTHON_WITH_TORCH, "-B", Path(__file__).with_name("daily_job.py"))
        run(*job, "data")
        objects = self.deploy(*SIZE, "--device=cpu", "--secret=shop", "--", *job, "train", "s3://shop/pods", "slowly")
        self.assertNotRegex(objects, "persistentVolumeClaim|-of-the-test")
        self.expect(lambda: "checkpoint in" in self.cluster.logs())
        self.evict("scheduler")
        self.expect_all_jobs("Complete")
        run(*job, "train", self.folder)
        self.assertEqual(
            *(run(*job, "serve", root, capture_output=True).stdout for root in (self.folder, "s3://shop/pods"))
        )

    def test_a_program_that_cannot_recover_is_started_again_after_any_number_of_evictions(self):
        (self.folder / "slow").touch()
        self.deploy("--", "sh", "-c", "touch started; while [ -e slow ]; do sleep 0.1; done")
        for _ in range(6):
            self.expect((self.folder / "started").exists)
            (self.folder / "started").unlink()
            self.evict("worker-0")
        (self.folder / "slow").unlink()
        self.expect_all_jobs("Complete")

    def test_all_jobs_end_with_the_schedulers_and_new_objects_do_not_take_that_for_their_end(self):
        flags = ("job.toml", *SIZE, "--set", "cluster.start_seconds=20")
        objects = self.manifest(*flags)
        (self.folder / "train.txt").rename(self.folder / "moved.txt")
        self.cluster.held.add("worker-1")
        self.apply(objects)
        self.expect(lambda: self.cluster.job_ends().get("book-scheduler") == "Failed")
        self.cluster.held.clear()
        self.expect_all_jobs("Failed")
        self.assertEqual(self.cluster.logs().count("the run has failed"), 4, self.cluster.logs())

        (self.folder / "moved.txt").rename(self.folder / "train.txt")
        self.assertNotEqual(self.manifest(*flags), objects)
        self.delete_objects()
        # Even the same objects run again.
        self.cluster.held.add("scheduler")
        self.apply(objects)
        self.expect(lambda: len(self.cluster.running()) == 4)
        self.cluster.held.clear()
        self.expect_all_jobs("Complete")

        # While later objects run, they are printed the same.
        self.delete_objects()
        objects = self.deploy(*flags, *ENDLESS)
        self.await_progress()
        self.assertEqual(self.manifest(*flags, *ENDLESS), objects)

    def test_the_other_jobs_give_up_when_the_schedulers_is_deleted(self):
        self.deploy("job.toml", *SIZE, *ENDLESS, "--set", "cluster.start_seconds=8")
        self.await_progress()
        run("kubectl", "delete", "job", "book-scheduler", capture_output=True)
        self.expect_all_jobs("Failed")

    def test_objects_of_another_run_with_the_same_name_are_refused_and_harm_nothing(self):
        self.deploy("job.toml", *SIZE, *ENDLESS)
        self.await_progress()
        words = (CONGRU, "manifest", "job.toml", *SIZE, "--out", "other/book", "--set", "model.hidden=8")
        other = run(*words, cwd=self.folder, capture_output=True, text=True).stdout
        self.assertIn("immutable", self.apply(other).stderr)
        self.evict("scheduler")
        self.await_progress()

    def test_the_example_follows_the_run_through_a_restart_and_cleans_up(self):
        self.cluster.held.add("worker-1")
        example = self.start(EXAMPLES / "kubernetes.sh", "congru:test", "congru", "job.toml", *SIZE, "--out", self.out)
        self.expect(lambda: "waiting for" in self.log.read_text())
        (first,) = self.cluster.running("scheduler")
        first.signal(signal.SIGTERM)
        self.expect(lambda: first.process.poll() is not None)
        self.cluster.held.clear()
        self.expect_end(example, 0, "the model after 40 steps")
        self.assertEqual(self.cluster.job_ends(), {})


if __name__ == "__main__":
    network.main("openssl", PROGRAMS / "kube-apiserver")
