"""Prints the tables of docs/performance.md. Each figure is the median of pairs of runs that take turns."""

import argparse
import functools
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import compare_gpu
from charts import bar_chart
from click_shapes import SHAPES
from compare_links import compare_links, compare_prefetching
from markdown import spread, table
from shaped_hosts import isolate
from workloads import UNTIMED_STEPS, write_job

HERE = Path(__file__).resolve().parent
# Cores, Congru's flags and PyTorch's.
CPU_SETUPS = {
    "1 thread": (1, ["--threads=1"], ["--threads=1"]),
    "2 threads": (2, ["--threads=2"], ["--threads=2"]),
    "2 workers, 1 server": (2, ["--threads=1", "--workers=2", "--servers=1"], ["--threads=1", "--ranks=2"]),
}
TWO_HOSTS = """hosts = [{ name = "a" }, { name = "b" }]
rules = [{ tasks = ["worker/*"], hosts = ["a"] }, { tasks = ["server/*"], hosts = ["b"] }]
cluster = { launcher = "manual", listen = "127.0.0.1", encrypt = false, workers = 1, device = "cpu" }
"""


class Comparison:
    def __init__(self, options):
        self.options = options
        self.congru = options.build / "congru"

    def job(self, name):
        return write_job(self.options.folder, name)

    def run(self, *words, cores=None):
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        ended = subprocess.run(
            list(map(str, words)), capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
        )
        if ended.returncode != 0:
            sys.exit(f"{' '.join(ended.args)} failed:\n{ended.stderr}")
        return ended.stdout

    def bench(self, *words, cores=None):
        return json.loads(self.run(self.congru, "bench", *words, "--json", cores=cores))["rows"]

    def pairs(self, ours, theirs):
        return [(ours(), theirs()) for _ in range(self.options.pairs)]

    def race(self, name, setup, cores, our_flags, their_flags):
        job = self.job(name)
        steps = tomllib.loads(job.read_text())["train"]["steps"] - UNTIMED_STEPS
        pairs = self.pairs(
            lambda: self.bench(job, f"--steps={steps}", *our_flags, cores=cores)[0],
            lambda: json.loads(self.run(sys.executable, "-B", self.options.peer, job, *their_flags, cores=cores)),
        )
        ratios = [ours["tokens_per_second"] / theirs["tokens_per_second"] for ours, theirs in pairs]
        speeds = (statistics.median(run["tokens_per_second"] for run in side) for side in zip(*pairs, strict=True))
        ours, theirs = pairs[-1]
        peaks = f"{ours['worker_peak_bytes'] / 2**20:,.0f} / {theirs['peak_mib']:,.0f}"
        row = [name, setup, *(f"{speed:,.0f}" for speed in speeds), spread(ratios), peaks]
        return statistics.median(ratios), row

    def races(self, names, setups):
        results = {name: {setup: self.race(name, setup, *how) for setup, how in setups.items()} for name in names}
        header = ["Job", "On", "Congru, tokens/s", "PyTorch, tokens/s", "Ratio (lowest to highest)", "Peak MiB"]
        table(header, [row for by_setup in results.values() for _, row in by_setup.values()])
        return {name: {setup: ratio for setup, (ratio, _) in by.items()} for name, by in results.items()}

    def cpu(self):
        setups = {name: (cores, ["--device=cpu", *ours], theirs) for name, (cores, ours, theirs) in CPU_SETUPS.items()}
        chart = bar_chart("Tokens a second, as a multiple of PyTorch's", self.races(("char", "word", "sparse"), setups))
        (self.options.folder / "speed.svg").write_text(chart)

    def bf16(self):
        narrow = ["--device=cpu", "--threads=1", "--set=train.precision=bf16"]
        names = ("char", "word", "sparse")
        self.races(names, {"1 thread, bf16": (1, narrow, ["--threads=1", "--precision=bf16"])})
        rows = []
        for job in map(self.job, names):
            pairs = self.pairs(*(functools.partial(self.bench, job, *flags, cores=1) for flags in (narrow, narrow[:2])))
            rows.append([job.stem, spread([wide[0]["step_seconds"] / ours[0]["step_seconds"] for ours, wide in pairs])])
        table(["Job", "Speed in bf16, over Congru's in fp32"], rows)

    def store_over_tcp(self):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "hosts.toml").write_text(TWO_HOSTS)
            joins = ([self.congru, "join", folder, "--name", host, "--wait", "30"] for host in "ab")
            agents = [subprocess.Popen(words, stderr=subprocess.DEVNULL) for words in joins]
            try:
                return self.bench(
                    "store", folder / "hosts.toml", "--out", folder, "--replicas=1", "--steps=60", cores=2
                )
            finally:
                for agent in agents:
                    agent.wait()

    def echo(self):
        flags = ("--benchmark_filter=zeromq_echo", "--benchmark_format=json", "--benchmark_min_time=1")
        return json.loads(self.run(self.options.build / "congru_bench", *flags, cores=2))["benchmarks"][0]

    def store(self):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # For the agents.
        pairs = self.pairs(self.store_over_tcp, self.echo)
        echoes = [echo["bytes_per_second"] for _, echo in pairs]
        rows = []
        for index, name in enumerate(("64 MiB, dense", "4,096 rows of 128 floats, of a million")):
            rates = [ours[index]["bytes_per_second"] for ours, _ in pairs]
            shares = [rate / echo for rate, echo in zip(rates, echoes, strict=True)]
            milliseconds = 1e3 * statistics.median(ours[index]["step_seconds"] for ours, _ in pairs)
            speeds = (f"{statistics.median(side) / 1e9:.2f}" for side in (rates, echoes))
            rows.append([name, f"{milliseconds:.1f}", *speeds, spread(shares, ".0%")])
        table(["Pull, push and SGD", "ms", "GB/s", "The echo's GB/s", "Share (lowest to highest)"], rows)

    def tables(self):
        rows = []
        for setup in ("1 thread", "2 workers, 1 server"):
            cores, flags, _ = CPU_SETUPS[setup]

            def seconds(words, cores=cores, flags=flags):
                return self.bench(f"--words={words}", "--steps=75", "--device=cpu", *flags, cores=cores)[0][
                    "step_seconds"
                ]

            pairs = self.pairs(lambda: seconds(10**6), lambda: seconds(10**5))
            rows.append([setup, spread([large / small for large, small in pairs])])
        table(["On", "A step with 1,000,000 rows, over one with 100,000"], rows)

    def saves(self):
        rows = []
        for setup in ("1 thread", "2 threads", "2 workers, 1 server"):
            cores, flags, _ = CPU_SETUPS[setup]
            keys = ("--set=train.steps=450", "--set=train.checkpoint_steps=100", "--device=cpu")
            slowest, medians = [], []
            for _ in range(self.options.pairs):
                with tempfile.TemporaryDirectory(dir=self.job("sparse").parent) as run:
                    self.run(self.congru, "train", self.job("sparse"), "--out", run, *keys, *flags, cores=cores)
                    events = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
                    seconds = [event["seconds"] for event in events if event["event"] == "step"][UNTIMED_STEPS:]
                medians.append(statistics.median(seconds))
                slowest.append(max(seconds) / medians[-1])
            rows.append([setup, f"{1e3 * statistics.median(medians):.0f}", spread(slowest, ".1f")])
        os.environ.update(PYTHONPATH=str(self.options.build / "python"))
        for kind, flags in (("fixed", []), ("for any id", ["--any-id"])):
            runs = []
            for _ in range(self.options.pairs):
                with tempfile.TemporaryDirectory(dir=self.options.folder) as folder:
                    script = [sys.executable, "-B", HERE / "saved_table.py", folder, *flags]
                    runs.append(
                        self.printed(self.congru, "run", "--servers=1", "--device=cpu", "--", *script)["seconds"]
                    )
            slowest = spread([max(seconds) / statistics.median(seconds) for seconds in runs], ".1f")
            rows.append([f"A program's table, {kind}", f"{1e3 * statistics.median(runs[0]):.0f}", slowest])
        table(["On", "The median step, ms", "The slowest step over the median"], rows)

    def clicks(self):
        os.environ.update(PYTHONPATH=str(self.options.build / "python"), GLOO_SOCKET_IFNAME="lo")
        # `congru run` gives these to its ranks, so the peers get them too.
        os.environ.update(MALLOC_MMAP_THRESHOLD_=str(32 << 20), MALLOC_TRIM_THRESHOLD_=str(256 << 20))
        isolate()  # torchrun listens on every interface.
        script = [sys.executable, "-B", HERE / "clicks_peer.py"]
        cluster = [self.congru, "run", "--workers=2", "--servers=2", "--device=cpu", "--", *script, "congru"]
        torchrun = [
            sys.executable,
            "-B",
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
        ]
        # Each is Congru's ways to run, by their headings, and then their peer.
        races = [({"One process, over PyTorch": [*script, "congru"]}, [*script, "torch"])]
        if importlib.util.find_spec("torchrec"):
            ours = {"2 ranks and 2 servers, over TorchRec": cluster, "The same for any id": [*cluster, "--any-id"]}
            races.append((ours, [*torchrun, script[-1], "torchrec"]))
        else:
            print("TorchRec is left out, since this Python lacks it.", file=sys.stderr)

        def cells(shape):
            for ours, peer in races:
                turns = [
                    [self.printed(*words, f"--shape={shape}")["step_ms"] for words in (*ours.values(), peer)]
                    for _ in range(self.options.pairs)
                ]
                for way in range(len(ours)):
                    ratios = spread([turn[-1] / turn[way] for turn in turns])
                    yield f"{ratios}, {statistics.median(turn[way] for turn in turns):.1f} ms"

        table(["Shape", *(name for ours, _ in races for name in ours)], ([shape, *cells(shape)] for shape in SHAPES))

    def printed(self, *words):
        return json.loads(re.search("{.*}", self.run(*words, cores=2))[0])

    def links(self):
        compare_links(self)

    def prefetch(self):
        compare_prefetching(self, HERE / "clicks_peer.py")

    def ids(self):
        print(self.run("env", f"PYTHONPATH={self.options.build}/python", sys.executable, "-B", HERE / "many_ids.py"))

    def reading(self):
        rows = []
        for name in ("char", "word", "sparse"):
            job = self.job(name)
            text = job.with_suffix(".txt").read_bytes()
            with tempfile.NamedTemporaryFile() as long:
                size = long.write(text * (100_000_000 // len(text) + 1))
                long.flush()
                speeds = []
                for _ in range(self.options.pairs):
                    began = time.perf_counter()
                    self.run(self.congru, "plan", job, f"--set=data.train={long.name}", "--device=cpu", cores=1)
                    speeds.append(size / 1e6 / (time.perf_counter() - began))
            rows.append([name, spread(speeds, ".0f")])
        table(["Text", "MB a second"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parts = ["cpu", "tables", "reading", "store", "saves", "ids"]
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"any of {', '.join(parts)} (the default); as root clicks, links, prefetch; "
        f"bf16, {', '.join(compare_gpu.PARTS)}",
    )
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--folder", type=Path, help="for the texts, which are made if missing, and the plot")
    parser.add_argument("--peer", type=Path, default=HERE / "pytorch_peer.py", help="another script like this one")
    parser.add_argument("--seconds", type=float, default=3600, help="the time that a part for GPUs may take")
    given = parser.parse_args()
    given.folder = given.folder or given.build / "bench"
    if unknown := set(given.parts) - {*parts, "bf16", "clicks", "links", "prefetch", *compare_gpu.PARTS}:
        parser.error(f"there is no part {unknown.pop()}")
    status = 0
    for part in given.parts or parts:
        if part in compare_gpu.PARTS:
            status = compare_gpu.run(part, given) or status
        else:
            getattr(Comparison(given), part)()
    sys.exit(status)
