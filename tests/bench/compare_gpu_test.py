"""The tables as a real GPU would fill them, from mock programs."""

import argparse
import contextlib
import ctypes
import io
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import compare_gpu
import gpu_memory
from workloads import write_job

CONGRU = """import json, sys
seconds = 0.003 if "--set=path=false" in sys.argv else 0.001
gpus, tasks = [{"name": "Mock"}], [{}, {"gpu_bytes": 700 << 20}]
print(json.dumps({"gpus": gpus, "tasks": tasks, "rows": [{"step_seconds": seconds}]}))
"""
# Its graph is the faster way for char, and the slower for word.
PEER = """import json, os, sys, time
print(json.dumps({"version": "0", "has_gpu": os.environ["MOCK"] != "no GPU"}), flush=True)
for request in map(json.loads, sys.stdin):
    print(os.getpid(), file=open(__file__ + ".pids", "a"))
    fault = os.environ["MOCK"] if request["graphed"] and "char" in request["job"] else ""
    assert fault != "crash" or request["precision"] != "fp32", "the capture failed"
    time.sleep(100 if fault == "hang" and request["precision"] == "fp32" else 0)
    gru = "float32" if request["precision"] != "bf16" else "float16" if fault == "half" else "bfloat16"
    seconds = 0.004 if not request["graphed"] else 0.002 if "char" in request["job"] else 0.008
    print(json.dumps({"step_seconds": seconds, "gru": gru, "peak_bytes": 5 << 20}), flush=True)
"""
# It stops in the middle of its list.
KERNELS = """import json, sys
print('{"context": {"caches": [{"level": 1}]}, "benchmarks": [')
for ours, microseconds in ((0, 900), (1, 300)):
    name = f"gru_on_gpu/128/32/64/0/{ours}/iterations:10/real_time"
    print(json.dumps({"name": name, "run_name": name, "real_time": microseconds}, indent=2), ",")
sys.exit("launch failure")
"""
NVML = """unsigned long long used = 100;
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** gpu) { *gpu = index ? &used : 0; return 0; }
int nvmlDeviceGetMemoryInfo(unsigned long long* gpu, unsigned long long* memory) {
  memory[2] = gpu ? *gpu : 7;
  return 0;
}
"""


class Tables(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, source in (("congru", CONGRU), ("peer", PEER), ("congru_bench", KERNELS)):
            (self.folder / name).write_text(f"#!{sys.executable}\n{source}")
            (self.folder / name).chmod(0o755)
        self.enterContext(mock.patch.object(compare_gpu, "STEPS", {"char": 9, "word": 9, "sparse": 9}))
        self.enterContext(mock.patch.object(gpu_memory, "open_gauge", lambda: None))
        for name in compare_gpu.STEPS:
            write_job(self.folder, name, tiny=True)

    def table(self, fault="", part="gpu"):
        options = argparse.Namespace(build=self.folder, folder=self.folder, peer=self.folder / "peer", pairs=1)
        options.seconds, printed = 100, io.StringIO()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            self.enterContext(mock.patch.dict(os.environ, MOCK=fault))
            return compare_gpu.run(part, options), printed.getvalue()

    def test_the_ratio_is_against_the_faster_way_and_one_process_serves_all(self):
        status, table = self.table()
        self.assertEqual(status, 0)
        self.assertIn("| char | bf16 | 1.000 | 4.000 | 2.000 | **2.00** (2.00 to 2.00) | bfloat16 |", table)
        self.assertIn("| word | fp32 | 1.000 | 4.000 | 8.000 | **4.00** ", table)
        self.assertIn("| sparse | tf32 | 1.000 | 4.000 | none possible | **4.00** ", table)
        self.assertIn("| not measured | 700 | 5 |", table)
        self.assertEqual(len(set((self.folder / "peer.pids").read_text().split())), 1)

    def test_a_graph_that_fails_gives_no_ratio_and_costs_only_its_row(self):
        self.enterContext(mock.patch.object(compare_gpu.GpuTables, "patience", lambda _: 4))
        for fault, words in (("crash", "the capture failed"), ("hang", "no answer in 4 s")):
            status, table = self.table(fault)
            self.assertEqual(status, 1)
            self.assertIn(words, table)
            self.assertIn("| char | fp32 | 1.000 | 4.000 | failed | none |", table)
            self.assertIn("| char | tf32 | 1.000 | 4.000 | 2.000 |", table)

    def test_a_peer_in_another_precision_is_refused(self):
        status, table = self.table("half")
        self.assertEqual(status, 1)
        self.assertIn("its GRU computed in float16", table)

    def test_congru_is_timed_even_if_pytorch_has_no_gpu(self):
        status, table = self.table("no GPU")
        self.assertEqual(status, compare_gpu.NOT_RUN)
        self.assertIn("| char | fp32 | 1.000 | not run | not run | none |", table)

    def test_a_path_that_is_switched_off(self):
        with mock.patch.object(compare_gpu, "SWITCHES", ("path=false",)):
            self.assertIn("| word | path=false | 3.000 |", self.table()[1])

    def test_the_grus_timings_outlive_a_crash(self):
        status, table = self.table(part="gpu-gru")
        self.assertEqual(status, 1)
        self.assertIn("| 128 | 32 | 64 | 0.300 | 0.900 | **3.00** ", table)


class Memory(unittest.TestCase):
    def test_the_peak_is_what_the_work_adds_for_a_while(self):
        library = Path(self.enterContext(tempfile.TemporaryDirectory()), "nvml.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=NVML, text=True, check=True)
        used = ctypes.c_ulonglong.in_dll(ctypes.CDLL(library), "used")

        def work():
            used.value += 5 << 32
            time.sleep(1)
            used.value = 100
            return "result"

        self.assertEqual(gpu_memory.with_peak(gpu_memory.open_gauge(library), work), ("result", 5 << 32))
        self.assertIsNone(gpu_memory.open_gauge("libm.so.6"))


if __name__ == "__main__":
    unittest.main()
