"""Measures local clusters: cluster_bench.py CONGRU FOLDER (recovery | table | crowd | soak)"""

import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

CONGRU, FOLDER, MEASURE = Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3]
RUN = FOLDER / "run"
SMALL = ("model.embedding=32", "model.hidden=32", "model.samples=16", "train.batch=32", "train.length=8")
draw = random.Random(1)


def write_job(words):
    FOLDER.mkdir(parents=True)
    stream = [*range(words), *(int(words ** draw.random()) for _ in range(100_000))]
    draw.shuffle(stream)
    lines = (" ".join(f"w{word}" for word in stream[at : at + 20]) + "\n" for at in range(0, len(stream), 20))
    (FOLDER / "text").write_text("".join(lines))
    (FOLDER / "job.toml").write_text('[data]\ntrain = "text"\n[cluster]\ndevice = "cpu"\n')


def train(workers, servers, *keys, out=RUN):
    (out / "tasks.json").unlink(missing_ok=True)
    words = [CONGRU, "train", FOLDER / "job.toml", "--out", out, f"--workers={workers}", f"--servers={servers}"]
    return subprocess.Popen([*words, *(f"--set={key}" for key in keys)])


def pids():
    path = RUN / "tasks.json"
    return {task["name"]: task["pid"] for task in json.loads(path.read_text())} if path.exists() else {}


def events(kind):
    path = RUN / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def sample_memory(process, field):
    """By task, in MiB, from its start to its end."""
    samples = defaultdict(list)
    while process.poll() is None:
        for name, pid in pids().items():
            try:
                status = Path(f"/proc/{pid}/status").read_text()
                samples[name].append(int(status.split(f"{field}:")[1].split()[0]) / 1024)
            except (OSError, IndexError):
                pass  # It has just ended.
        time.sleep(0.1)
    assert process.returncode == 0
    return samples


def compare_with_one_process(*keys):
    assert train(1, 0, *keys, out=FOLDER / "alone").wait() == 0
    same = (RUN / "model.safetensors").read_bytes() == (FOLDER / "alone/model.safetensors").read_bytes()
    print("the same bits as in one process:", same)


def recovery():
    write_job(1000)
    keys = (*SMALL, "train.slices=4", "train.checkpoint_steps=50")
    process = train(2, 2, *keys, "train.steps=1000000", "cluster.timeout_seconds=3")
    for role in ("worker", "server"):
        for number in (signal.SIGKILL, signal.SIGSTOP):
            delays = []
            for _ in range(5):
                time.sleep(1 + draw.random())
                os.kill(pids()[f"{role}/{draw.randrange(2)}"], number)
                began = time.monotonic()
                before = len(events("step"))
                # Two steps may still get through.
                while len(events("step")) < before + 10:
                    time.sleep(0.01)
                delays.append(time.monotonic() - began)
            print(
                f"{role} {number.name}: {min(delays):.2f} to {max(delays):.2f} s; {len(events('rollback'))} rollbacks"
            )
    process.send_signal(signal.SIGINT)
    process.wait()
    steps = f"train.steps={events('step')[-1]['step']}"
    assert train(2, 2, *keys, steps).wait() == 0
    compare_with_one_process(*keys, steps)


def table():
    write_job(4_400_000)
    keys = ("model.hidden=256", "model.tied=true", "model.samples=256", "train.optimizer=sgd", "train.rate=1")
    for servers, steps in ((3, 20), (2, 40)):
        peaks = sample_memory(train(2, servers, *keys, f"train.steps={steps}"), "VmHWM")
        print("peak MiB:", {name: round(max(values)) for name, values in peaks.items()})
    print(f"model: {(RUN / 'model.safetensors').stat().st_size / 2**30:.2f} GiB")


def crowd():
    write_job(1000)
    keys = (*SMALL, "train.slices=32", "train.steps=200")
    assert train(32, 8, *keys).wait() == 0
    print(f"{statistics.median(step['seconds'] for step in events('step')):.3f} s a step; {len(events('lost'))} lost")
    compare_with_one_process(*keys)


def soak():
    write_job(1000)
    samples = sample_memory(train(2, 2, *SMALL, "train.steps=20000", "train.checkpoint_steps=1000"), "VmRSS")
    for name, values in samples.items():
        tenth = len(values) // 10
        print(f"{name}: {max(values[tenth : 2 * tenth]):.1f} MiB early, {max(values[-tenth:]):.1f} at the end")


{"recovery": recovery, "table": table, "crowd": crowd, "soak": soak}[MEASURE]()
