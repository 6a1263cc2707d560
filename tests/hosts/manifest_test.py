"""`congru manifest` against Kubernetes' schemas, and its pods' commands against each other on real hosts."""

import json
import os
import subprocess
import sys

import network
from network import CONGRU, HOSTS, ROOT, SKIPPED, run

VALIDATOR = ROOT / "build" / "kubernetes-tools" / "bin" / "kubernetes-validate"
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


class Manifest(network.Hosts):
    def manifest(self, *more):
        words = (CONGRU, "manifest", "job.toml", "--out", self.out, *more)
        return run(*words, cwd=self.folder, stdout=subprocess.PIPE, text=True).stdout

    def valid(self, text):
        (self.folder / "objects.yaml").write_text(text)
        return subprocess.run([VALIDATOR, "--strict", self.folder / "objects.yaml"]).returncode == 0

    def test_it_passes_the_schema(self):
        (self.folder / "rules.toml").write_text(RULES)
        text = self.manifest("rules.toml", "--device", "cuda")
        self.assertTrue(self.valid(text))
        self.assertFalse(self.valid(text.replace("topologyKey", "topology")))

    def test_the_commands_of_its_pods_train_together(self):
        text = self.manifest("--workers", "2", "--servers", "1", "--name", "head")
        job_file, _service, *jobs = map(json.loads, text.split("---\n")[1:])
        (self.folder / "pods.toml").write_text(job_file["data"]["job.toml"])
        scheduler, *agents = (
            [word.replace("$$", "$") for word in job["spec"]["template"]["spec"]["containers"][0]["args"]]
            for job in jobs
        )
        pods = [subprocess.Popen(self.on(host, CONGRU, *words)) for host, words in zip(HOSTS, agents, strict=True)]
        self.expect_end(
            self.start(CONGRU, *(word.replace("/etc/congru/job.toml", "pods.toml") for word in scheduler)), 0
        )
        self.assertEqual([pod.wait(60) for pod in pods], [0, 0, 0])
        self.expect_bits_of_one_process()


if __name__ == "__main__":
    if not os.access(VALIDATOR, os.X_OK):
        print("skipped: there is no kubernetes-validate; bazel-free-scripts/install-launchers adds it")
        sys.exit(SKIPPED)
    network.main()
