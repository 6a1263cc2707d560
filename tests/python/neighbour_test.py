"""The store leaves the rest of the user's process, and its children, as they would be without it."""

import os
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

from isolation import ONE_HOST, isolated
from scripts import ScriptTest, cluster

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
TORCHRUN += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
LEAVES_A_CHILD = """
import subprocess
child = subprocess.Popen(["sh", "-c", "sleep 100 & echo $! > draft; mv draft pid"], start_new_session=True)
child.wait()
if "stays" in sys.argv: time.sleep(100)
"""
UNDER_TORCHRUN = """
import glob, time
def below(pid):
    children = [int(one) for task in glob.glob(f"/proc/{pid}/task/*/children") for one in open(task).read().split()]
    return children + [one for child in children for one in below(child)]
def strike(moment):
    if moment not in sys.argv or store.rank != 0 or os.path.exists("killed"): return
    open("killed", "w").close()
    servers = [pid for pid in below(os.getpid()) if "server/0" in open(f"/proc/{pid}/cmdline").read()]
    os.kill(os.getpid() if "rank" in sys.argv else servers[0], signal.SIGKILL)
store = congru.Store(congru.SGD(lr=1)); store.declare_dense("w", 1, values=numpy.full((1, 1), 100, "f"))
store.barrier()
strike("start")
for step, _ in store.steps(20, slices=2, folder="saves", checkpoint_steps=15):
    if step >= 10: strike("loop")
    time.sleep(0.01 * store.rank)  # Or rank 1 might take every slice.
    store.push("w", -numpy.ones((1, 1), "f")); store.step()
open(f"result{store.rank}", "w").write(str(store.pull("w").item()))
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Neighbour(ScriptTest):
    def wait_until(self, holds):
        deadline = time.monotonic() + 30
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def test_a_forked_child_keeps_its_signals_and_holds_no_lock(self):
        script = """
            import multiprocessing
            store = congru.Store(); store.declare_dense("w", 1)
            children = []
            for epoch in (1, 2):
                for _ in store.steps(epoch, folder="saves"):
                    children.append(multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,)))
                    children[-1].start()
                    store.step()
            for child in children: child.terminate(); child.join(20); print(child.exitcode); child.kill()
        """
        self.assertEqual(self.results(script), {str(-signal.SIGTERM)})

    def test_ctrl_c_leaves_the_store_usable(self):
        script = """
            import threading
            signal.signal(signal.SIGINT, signal.default_int_handler)
            store = congru.Store(congru.Add()); store.declare_table("t", None, 32, max_rows=600_000)
            for delay in (0.001, 0.05, 0.3):
                try:
                    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
                    for step, _ in store.steps(10**6, folder="saves"):
                        ids = numpy.append(numpy.arange(400_000) + 400_000 * step, 2**62)
                        store.push("t", numpy.ones((len(ids), 32), "f"), ids)
                        store.step()
                except KeyboardInterrupt:
                    store.save("kept")
                    print(store.pull("t", [2**62], known_only=True)[0, 0] == store.steps_done())
        """
        self.assertEqual(self.results(script), {"True"})

    def test_a_script_that_runs_out_of_memory_ends_at_once(self):
        script = """
            import resource
            store = congru.Store(congru.Adam()); store.declare_table("t", None, 256); store.barrier()
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (300 << 20)
            resource.setrlimit(resource.RLIMIT_AS, (size, size))
            for step, _ in store.steps(10**6, folder="saves"):
                store.push("t", numpy.ones((1000, 256), "f"), numpy.arange(1000) + 1000 * step); store.step()
        """
        self.assertRegex(self.run_script(script, status=1).stderr, "out of memory.*max_rows")

    def test_no_child_of_a_rank_outlives_the_run(self):
        self.run_script(LEAVES_A_CHILD, on=cluster(1))
        self.wait_until(lambda: not is_running(int((self.folder / "pid").read_text())))

    def test_no_child_of_a_rank_outlives_a_job_that_is_killed(self):
        self.write(LEAVES_A_CHILD)
        with subprocess.Popen(
            [*cluster(1), sys.executable, "script.py", "stays"], cwd=self.folder, process_group=0
        ) as job:
            try:
                self.wait_until((self.folder / "pid").exists)
            finally:
                os.killpg(job.pid, signal.SIGKILL)
        self.wait_until(lambda: not is_running(int((self.folder / "pid").read_text())))

    def test_under_torchrun_the_run_goes_on(self):
        for words, flags in ((["start"], []), (["loop"], []), (["loop", "rank"], ["--max-restarts=1"])):
            with self.subTest(words):
                self.new_folder()
                self.run_script(UNDER_TORCHRUN, *words, on=[*isolated(self), ONE_HOST, "sh", *TORCHRUN, *flags])
                self.assertEqual([file.read_text() for file in self.folder.glob("result*")], ["140.0"] * 2)
                self.assertTrue((self.folder / "killed").exists())


if __name__ == "__main__":
    unittest.main()
