"""The tables for a GPU. Rows are printed as they come, and a run that fails or hangs costs only its own cells.

On emulated GPUs the same code runs at tiny sizes, with PyTorch on the CPU, and no figure is printed.
"""

import concurrent.futures
import contextlib
import functools
import json
import os
import re
import statistics
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import gpu_memory
from markdown import spread, table
from peer_process import PeerProcess, RunFailed
from workloads import UNTIMED_STEPS, write_job

PARTS = {"gpu": "jobs", "gpu-gru": "gru", "gpu-clicks": "clicks"}
PRECISIONS = ("fp32", "tf32", "bf16")  # In the order of the C++ enumeration.
# The timed steps. The reader's are four epochs, so that the capture of each shape's graph does not move the median.
STEPS = {"char": 300, "word": 300, "large": 30, "wide": 60, "reader": 240, "sparse": 200}
# Keys that switch one of Congru's faster paths off. Each gets a row of its own.
SWITCHES = ("cluster.cuda_graphs=false", "cluster.persistent_gru=false")
SWITCHED_JOBS = ("char", "word", "wide", "reader")
NO_GPU, NOT_RUN = 3, 77


class PeerHasNoGpu(Exception):
    pass


class GpuTables:
    def __init__(self, options, emulated):
        self.options, self.emulated = options, emulated
        self.congru = options.build / "congru"
        self.deadline = time.monotonic() + options.seconds
        self.failed = self.peer_is_missing = False
        self.gauge = gpu_memory.open_gauge()

    def patience(self):
        """For one run: little enough that the others still have time if it hangs."""
        left = self.deadline - time.monotonic()
        if left < 1:
            raise RunFailed("it was not run, since the time is up")
        return min(left, max(20, self.options.seconds / 5))

    def output(self, *words):
        try:
            ended = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=self.patience())
        except subprocess.TimeoutExpired as error:
            raise RunFailed(f"it was stopped after {error.timeout:.0f} s", (error.stdout or b"").decode()) from None
        if ended.returncode == NOT_RUN:
            raise PeerHasNoGpu
        if ended.returncode != 0:
            raise RunFailed(f"it ended with status {ended.returncode}:\n{ended.stderr[-3000:]}", ended.stdout)
        return ended.stdout

    def fail(self, what, why):
        self.failed = True
        print(f"FAILED: {what}: {why}", file=sys.stderr, flush=True)

    def attempt(self, what, work, *arguments):
        try:
            return work(*arguments)
        except RunFailed as error:
            return self.fail(what, error.args[0])

    def figure(self, text):
        return "ran" if self.emulated else text

    def milliseconds(self, runs, absent="failed"):
        seconds = [run["step_seconds"] for run in runs if run]
        return self.figure(f"{1e3 * statistics.median(seconds):.3f}") if seconds else absent

    def mebibytes(self, sizes):
        most = max(filter(None, sizes), default=0)
        return self.figure(f"{most / 2**20:,.0f}") if most else "not measured"

    def ratio(self, ours, *theirs):
        """Each side is a list of runs. A ratio against the peer's slower way alone would flatter Congru."""
        turns = list(zip(ours, *theirs, strict=False))
        if not turns or not all(map(all, turns)):
            return "none"
        ratios = [min(run["step_seconds"] for run in peers) / own["step_seconds"] for own, *peers in turns]
        return self.figure(spread(ratios))

    def miss_peer(self):
        self.peer_is_missing = True
        print("NOT RUN: this Python's PyTorch finds no GPU.\n", flush=True)

    def steps(self, job):
        return 2 if self.emulated else STEPS[job.stem]

    def ours(self, job, *keys):
        flags = ["--gpus=0", "--json", f"--steps={self.steps(job)}", *(f"--set={key}" for key in keys)]
        printed, peak = gpu_memory.with_peak(self.gauge, lambda: self.output(self.congru, "bench", job, *flags))
        return json.loads(printed)["rows"][0] | {"peak_bytes": peak}

    def planned_bytes(self, job, precision):
        plan = self.output(self.congru, "plan", job, "--gpus=0", "--json", f"--set=train.precision={precision}")
        return max(task.get("gpu_bytes", 0) for task in json.loads(plan)["tasks"])

    def theirs(self, peer, job, precision, graphed):
        request = {"job": str(job), "precision": precision, "steps": self.steps(job) + UNTIMED_STEPS}
        run = peer.ask(self.patience(), **request, device="cpu" if self.emulated else "cuda", graphed=graphed)
        if set(re.findall(r"b?float\d+", run["gru"])) != {"bfloat16" if precision == "bf16" else "float32"}:
            raise RunFailed(f"its GRU computed in {run['gru']}")
        return run

    def race(self, peer, job, precision, planned):
        name = f"{job.stem} in {precision}"
        # Row-sparse gradients change their size from step to step, which a graph cannot.
        has_graph = peer and not self.emulated and not tomllib.loads(job.read_text())["model"].get("samples")
        ours, eager, graphed = [], [], []
        for _ in range(self.options.pairs):
            ours.append(self.attempt(f"{name}, Congru", self.ours, job, f"train.precision={precision}"))
            if peer:
                eager.append(self.attempt(f"{name}, eager", self.theirs, peer, job, precision, False))
            if has_graph:
                graphed.append(self.attempt(f"{name}, graphed", self.theirs, peer, job, precision, True))
        no_graph = "failed" if has_graph else "none possible" if peer and not self.emulated else "not run"
        times = [self.milliseconds(ours), self.milliseconds(eager, "failed" if peer else "not run")]
        times += [self.milliseconds(graphed, no_graph), self.ratio(ours, eager, *([graphed] if has_graph else []))]
        grus = "; ".join(sorted({run["gru"] for run in eager + graphed if run}))
        peaks = [self.mebibytes(run["peak_bytes"] for run in side if run) for side in (ours, eager + graphed)]
        return [job.stem, precision, *times, grus, peaks[0], self.mebibytes([planned]), peaks[1]]

    def jobs(self):
        peer = PeerProcess([sys.executable, "-B", self.options.peer, "--serve"])
        with contextlib.ExitStack() as stack:
            stack.callback(peer.stop)
            jobs, plans = self.prepare()
            greeting = self.attempt("starting PyTorch", lambda: peer.greet(self.patience()))
            if greeting:
                print(f"PyTorch is {greeting['version']}.\n")
                if not greeting["has_gpu"] and not self.emulated:
                    self.miss_peer()
            peer = peer if greeting and not self.peer_is_missing else None
            header = ["Job", "Precision", "Congru, ms", "PyTorch eager, ms", "Graphed, ms", "Ratio to the faster"]
            header += ["PyTorch's GRU", "Congru's peak, MiB", "Planned", "PyTorch's peak"]
            table(header, (self.race(peer, *case, planned) for case, planned in plans.items()))
        table(["Job in bf16", "With", "Congru, ms"], self.switched(jobs))

    def prepare(self):
        """The jobs' files and their plans, all at once and before anything is timed."""
        folder = self.options.folder / "tiny" if self.emulated else self.options.folder
        with concurrent.futures.ProcessPoolExecutor(len(STEPS)) as pool:
            jobs = list(pool.map(functools.partial(write_job, folder, tiny=self.emulated), STEPS))
        cases = [(job, precision) for job in jobs for precision in PRECISIONS]
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            sizes = pool.map(lambda case: self.attempt(f"{case[0].stem}'s plan", self.planned_bytes, *case), cases)
            return jobs, dict(zip(cases, sizes, strict=True))

    def switched(self, jobs):
        for job, key in ((job, key) for job in jobs if job.stem in SWITCHED_JOBS for key in SWITCHES):
            if self.deadline - time.monotonic() < 10:
                yield [job.stem, key, "not run, for lack of time"]
            else:
                run = self.attempt(f"{job.stem} with {key}", self.ours, job, "train.precision=bf16", key)
                yield [job.stem, key, self.milliseconds([run])]

    def gru_rows(self, precision):
        name = "tiny_gru_on_gpu" if self.emulated else "gru_on_gpu"
        chosen = f"--benchmark_filter=^{name}/[0-9]+/[0-9]+/[0-9]+/{PRECISIONS.index(precision)}/"
        try:
            printed = self.output(self.options.build / "congru_bench", chosen, "--benchmark_format=json")
        except RunFailed as error:
            self.fail(f"the GRU in {precision}", error.args[0])
            printed = "".join(error.args[1:])
        sizes = {}
        # One object at a time, since a run that was stopped has not closed its list.
        for run in map(json.loads, re.findall(r'\{[^{}]*"run_name"[^{}]*\}', printed)):
            hidden, batch, length, _, ours = map(int, run["name"].split("/")[1:6])
            sizes.setdefault((hidden, batch, length), {})[ours] = run
            if not run.get("error_occurred"):
                run["step_seconds"] = run["real_time"] / 1e6
            elif run["error_message"] != "too wide":
                self.fail(run["name"], run["error_message"])
        if not sizes:
            self.fail(f"the GRU in {precision}", "congru_bench measured nothing")
        for size, runs in sorted(sizes.items()):
            ours, cudnn = ([runs[key] if "step_seconds" in runs.get(key, {}) else None] for key in (1, 0))
            cells = [self.milliseconds(ours, runs.get(1, {}).get("error_message", "failed")), self.milliseconds(cudnn)]
            yield [precision, *map(str, size), *cells, self.ratio(ours, cudnn)]

    def gru(self):
        header = ["Precision", "Units", "Batch", "Steps", "Our kernel, ms", "cuDNN, ms", "Ratio of speeds"]
        table(header, (row for precision in reversed(PRECISIONS) for row in self.gru_rows(precision)))

    def clicks(self):
        def run(*words):
            script = [sys.executable, "-B", Path(__file__).with_name("clicks_peer.py"), *words]
            printed = self.output(*script, "--tiny" if self.emulated else "--cuda")
            return {"step_seconds": json.loads(printed.splitlines()[-1])["step_ms"] / 1e3}

        try:
            turns = range(self.options.pairs)
            pairs = [[self.attempt(f"clicks, {side}", run, side) for side in ("congru", "torch")] for _ in turns]
        except PeerHasNoGpu:
            return self.miss_peer()
        ours, theirs = zip(*pairs, strict=True)
        header = ["Congru, tables in CPU memory, ms", "PyTorch, tables on the GPU, ms", "Ratio of speeds"]
        table(header, [[self.milliseconds(ours), self.milliseconds(theirs), self.ratio(ours, theirs)]])


def run(part, options):
    """Prints that part, and returns an exit status."""
    devices = json.loads(subprocess.check_output([options.build / "congru", "devices", "--json"]))
    if not devices["gpus"]:
        print(f"NOT RUN, since {devices['why_no_gpu']}")
        return NO_GPU
    name = devices["gpus"][0]["name"]
    tables = GpuTables(options, emulated=name == "Emulated GPU")
    print("A rehearsal on emulated GPUs, which measures nothing.\n" if tables.emulated else f"On one {name}.\n")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(options.build / "python"), os.getenv("PYTHONPATH")]))
    getattr(tables, PARTS[part])()
    return 1 if tables.failed else NOT_RUN if tables.peer_is_missing else 0
