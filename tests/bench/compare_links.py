"""The tables and the plot of "On a slow network" in docs/performance.md."""

import json
import os
import re
import statistics
import sys
import tempfile
import tomllib
from pathlib import Path

from charts import line_chart
from markdown import spread, table
from shaped_hosts import MEGABITS, ShapedHosts, isolate

HOSTS = (4, 8, 16, 32)
# TCP's and Ethernet's headers, of each packet.
PACKET_OVERHEAD = 1514 / 1448
# Processor time at each end, from: congru_bench --benchmark_filter=link
MESSAGE_SECONDS, BYTE_SECONDS = 28e-6, 0.13e-9


def median_of(runs):
    return statistics.median(run["seconds"] for run in runs)


def predicted_seconds(hosts, worker_bytes, compute_seconds, megabits, hosts_each_core=1):
    """A step with a worker and a server on each host, if nothing overlaps. A worker sends half of its bytes."""
    # A host sends its worker's pushes and its server's answers, but for those between these two.
    wire = (hosts - 1) / hosts * worker_bytes * 8 * PACKET_OVERHEAD / (megabits * 1e6)
    # A pull, an answer and a push between each worker and each server; and two messages for each task.
    each_host = compute_seconds + 2 * 3 * hosts * MESSAGE_SECONDS + 2 * worker_bytes * BYTE_SECONDS
    return wire + hosts_each_core * each_host + 2 * 2 * hosts * MESSAGE_SECONDS


def one_worker(comparison, name, *flags):
    """The seconds that it computes in a step, and the bytes that it moves."""
    row = comparison.bench(comparison.job(name), "--servers=1", "--threads=1", "--device=cpu", *flags)[0]
    return row["step_seconds"] * row["compute"], row["bytes_per_step"]


def estimate(comparison):
    seconds, worker_bytes = one_worker(comparison, "sparse")
    rows = []
    for gigabits in (10, 100):
        steps = [predicted_seconds(hosts, worker_bytes, seconds, 1000 * gigabits) for hosts in (64, 256)]
        rows.append([f"{gigabits} Gb/s", *(f"{1e3 * step:.0f} ms, {seconds / step:.0%} computing" for step in steps)])
    table(["Links", "64 hosts", "256 hosts"], rows)


def against_all_reduce(hosts, job, pairs):
    """Returns Congru's runs, and Gloo's seconds."""
    runs, peers = [], []
    for _ in range(pairs):
        runs.append(hosts.train(job))
        peers.append(hosts.all_reduce_seconds(runs[-1]["floats"]))
    return runs, peers


def variations(comparison, hosts, runs, gloo):
    job, pairs = comparison.job("links"), range(comparison.options.pairs)
    sliced = [hosts.train(job, f"train.slices={4 * len(hosts.names)}") for _ in pairs]
    lossy = [hosts.train(job, "cluster.wire=int8", "cluster.weights_wire=bf16") for _ in pairs]
    by_rows = comparison.job("rows")
    plan = tomllib.loads(by_rows.read_text())["train"]

    def data_parallel():
        flags = ["-B", comparison.options.peer, by_rows, f"--ranks={len(hosts.names)}"]
        printed = hosts.peer(lambda rank, meeting: [*flags, f"--rank={rank}", f"--meeting={meeting}"])
        return plan["batch"] * plan["length"] / json.loads(printed[0])["tokens_per_second"]

    rows = comparison.pairs(lambda: hosts.train(by_rows)["seconds"], data_parallel)
    ours, theirs = (statistics.median(side) for side in zip(*rows, strict=True))
    return [
        [
            "The bytes with four slices a worker, over those with one",
            spread([sum(four["bytes"]) / sum(one["bytes"]) for four, one in zip(sliced, runs, strict=True)]),
        ],
        [
            f"A step with both lossy formats ({median_of(lossy):.3f} s), over Gloo's all-reduce in float32",
            spread([run["seconds"] / peer for run, peer in zip(lossy, gloo, strict=True)]),
        ],
        [
            f"The rows job: DistributedDataParallel's step ({theirs:.2f} s) over Congru's ({ours:.2f} s)",
            spread([peer / own for own, peer in rows]),
        ],
    ]


def compare_links(comparison):
    isolate()
    rows, more, lines = [], [], {"Congru's whole step": {}, "Gloo's all-reduce alone": {}}
    for count in HOSTS:
        with ShapedHosts(count, comparison.congru) as hosts:
            runs, gloo = against_all_reduce(hosts, comparison.job("links"), comparison.options.pairs)
            more += variations(comparison, hosts, runs, gloo) if count == 16 else []
        medians = median_of(runs), statistics.median(gloo)
        for line, seconds in zip(lines.values(), medians, strict=True):
            line[count] = seconds
        seconds, worker_bytes = one_worker(comparison, "links", f"--set=train.batch={64 // count}")
        predicted = predicted_seconds(count, worker_bytes, seconds, MEGABITS, count / len(os.sched_getaffinity(0)))
        times = (f"{figure:.3f}" for figure in (predicted, *medians))
        ratios = spread([run["seconds"] / peer for run, peer in zip(runs, gloo, strict=True)])
        busiest = statistics.median(max(run["bytes"]) / statistics.mean(run["bytes"]) for run in runs)
        rows.append([str(count), *times, ratios, f"{busiest:.2f}"])
    header = ["Hosts", "Predicted, s", "Congru's step", "Gloo's all-reduce", "Ratio", "Busiest link over the mean"]
    table(header, rows)
    table(["On 16 hosts", "Ratio"], more)
    estimate(comparison)
    (comparison.options.folder / "links.svg").write_text(
        line_chart(f"Seconds on links of {MEGABITS} Mb/s", "hosts", lines)
    )


def compare_prefetching(comparison, script):
    """Two hosts, each with a rank and a server. The computing takes less time than a pull, as long, and longer."""
    isolate()
    os.environ.update(PYTHONPATH=str(comparison.options.build / "python"))
    rows = []
    with ShapedHosts(2, comparison.congru, 1000) as hosts:
        for top in (("1", "64"), ("2", "256"), ("3", "256")):

            def milliseconds(*flags, top=top):
                with tempfile.TemporaryDirectory() as name:
                    program = ["--", sys.executable, "-B", script, "congru", "--top", *top, *flags]
                    printed = hosts.run_congru(
                        Path(name), ["run"], "cluster.workers=2", "cluster.servers=2", program=program
                    )
                return json.loads(re.search("{.*}", printed)[0])["step_ms"]

            pairs = comparison.pairs(milliseconds, lambda: milliseconds("--no-hints"))
            medians = (f"{statistics.median(side):.1f}" for side in zip(*pairs, strict=True))
            rows.append([" of ".join(top), *medians, spread([without / hinted for hinted, without in pairs])])
    table(["Layers", "A step with hints, ms", "Without", "Ratio of speeds"], rows)
