"""What `congru run` tells its ranks, and which GPUs they see."""

import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

CONGRU = Path(os.environ["CONGRU"])
EMULATED = CONGRU.parent / "emulated"

# `seen` counts the GPUs that the CUDA runtime shows it.
REPORTS = """
import congru, json, os, subprocess
seen = json.loads(subprocess.check_output([os.environ["CONGRU"], "devices", "--json"]))["gpus"]
print(json.dumps({**os.environ, "seen": len(seen), "own": congru.Store().gpus}))
"""
SUMS = """
import os, torch, torch.distributed as group
group.init_process_group("gloo")
group.all_reduce(total := torch.tensor(group.get_rank() + 1))
print(total.item(), group.get_world_size(), os.environ["MASTER_PORT"])
group.destroy_process_group()
"""
WAITS = """
import congru, os, pathlib, time
store = congru.Store()
store.declare_dense("w", 1)
for _ in store.steps(100_000):
    pathlib.Path("{RANK}-at-{LOCAL_RANK}-on-{HOST}".format(**os.environ)).touch()
    time.sleep(0.02)
    store.step()
"""


class Launch(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, *words, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "CUBLAS_"))}
        options = {"cwd": self.folder, "env": inherited | variables, "stdout": subprocess.PIPE, "text": True}
        process = self.enterContext(subprocess.Popen([CONGRU, *words], **options))
        self.addCleanup(process.kill)
        return process

    def lines_of(self, process):
        lines = sorted(process.communicate(timeout=120)[0].splitlines())
        self.assertEqual(process.returncode, 0)
        return [line.partition(" ")[2] for line in lines]

    def expect(self, flags, expected, gpus=None, **variables):
        if gpus is not None:
            if not (EMULATED / "libcongru_cuda.so").exists():
                self.skipTest("the emulator is not built")
            libraries = f"{EMULATED}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
            variables |= {"LD_LIBRARY_PATH": libraries, "CONGRU_EMULATOR": f"gpus={gpus}"}
        run = self.start("run", *flags.split(), "--", sys.executable, "-c", REPORTS, **variables)
        ranks = [json.loads(line) for line in self.lines_of(run)]
        self.assertEqual({name: [rank.get(name) for rank in ranks] for name in expected}, expected)

    def test_ranks_on_the_cpu_get_the_variables_of_torchrun_and_see_no_gpu(self):
        expected = {
            "RANK": ["0", "1"],
            "WORLD_SIZE": ["2", "2"],
            "LOCAL_RANK": ["0", "1"],
            "LOCAL_WORLD_SIZE": ["2", "2"],
            "MASTER_ADDR": ["127.0.0.1"] * 2,
            "CUDA_VISIBLE_DEVICES": ["", ""],
            "CUBLAS_WORKSPACE_CONFIG": [":4096:8"] * 2,
        }
        self.expect("--workers 2 --device cpu", expected, RANK="7", MASTER_ADDR="elsewhere")

    def test_a_workspace_of_the_users_stands(self):
        self.expect("--device cpu", {"CUBLAS_WORKSPACE_CONFIG": [":16:8"]}, CUBLAS_WORKSPACE_CONFIG=":16:8")

    def test_each_rank_sees_its_own_gpus_from_0(self):
        expected = {
            "CUDA_VISIBLE_DEVICES": ["0,1", "2,3"],
            "CONGRU_GPUS": ["0,1"] * 2,
            "own": [[0, 1]] * 2,
            "seen": [2, 2],
            "LOCAL_RANK": ["0", "0"],
            "LOCAL_WORLD_SIZE": ["1", "1"],
        }
        self.expect("--workers 2", expected, gpus=4)

    def test_the_plan_counts_the_gpus_that_were_visible_already(self):
        expected = {"CUDA_VISIBLE_DEVICES": ["1", "2"], "CONGRU_GPUS": ["0", "0"], "seen": [1, 1]}
        self.expect("--workers 2 --gpus 1,2", expected, gpus=4, CUDA_VISIBLE_DEVICES="3, 1,2")

    def test_ranks_share_gpus_that_are_too_few(self):
        expected = {"CUDA_VISIBLE_DEVICES": ["0", "1", "0"], "LOCAL_RANK": ["0"] * 3, "own": [[]] * 3}
        self.expect("--workers 3", expected, gpus=2)

    def test_ranks_that_ask_for_several_gpus_get_them_or_are_refused(self):
        self.expect("--workers 2 --replicas 2", {"CUDA_VISIBLE_DEVICES": ["0,1", "2,3"]}, gpus=4)
        with self.assertRaisesRegex(AssertionError, "3 != 0"):
            self.expect("--workers 2 --replicas 3", {}, gpus=4)

    def test_gpus_that_congru_does_not_find_are_left_to_the_program(self):
        expected = {"CUDA_VISIBLE_DEVICES": ["GPU-a,GPU-b"] * 2, "LOCAL_RANK": ["0", "1"]}
        self.expect("--workers 2", expected, gpus=1, CUDA_VISIBLE_DEVICES="GPU-a,GPU-b")

    def test_two_jobs_at_once_each_make_a_process_group(self):
        words = ("run", "--workers", "2", "--device", "cpu", "--", sys.executable, "-c", SUMS)
        jobs = [self.start(*words, GLOO_SOCKET_IFNAME="lo") for _ in range(2)]
        first, second = (set(self.lines_of(job)) for job in jobs)
        self.assertEqual([line.split()[:2] for line in (*first, *second)], [["3", "2"]] * 2)
        self.assertNotEqual(first, second)

    def wait_for(self, pattern, count):
        deadline = time.monotonic() + 60
        while len(found := sorted(file.name for file in self.folder.glob(pattern))) < count:
            self.assertLess(time.monotonic(), deadline, found)
            time.sleep(0.05)
        return found

    def test_a_rank_that_moves_takes_a_local_rank_that_is_free(self):
        (self.folder / "hosts").write_text("a\nb\n")
        (self.folder / "rules.toml").write_text(
            '[[rules]]\ntasks = ["worker/0"]\nhosts = ["a"]\nprefer = true\n'
            '[[rules]]\ntasks = ["worker/1", "server/0"]\nhosts = ["b"]\n'
        )
        flags = "--workers 2 --servers 1 --device cpu --launcher manual --hostfile hosts --out out"
        program = ("--", sys.executable, "-c", WAITS)
        self.start("run", "rules.toml", *flags.split(), "--set=cluster.listen=127.0.0.1", *program)
        agents = {name: self.start("join", "./out", "--name", name, *program, HOST=name) for name in "ab"}
        self.assertEqual(self.wait_for("*-on-*", 2), ["0-at-0-on-a", "1-at-0-on-b"])
        agents["a"].kill()
        self.assertEqual(self.wait_for("*-on-b", 2), ["0-at-1-on-b", "1-at-0-on-b"])


if __name__ == "__main__":
    unittest.main()
