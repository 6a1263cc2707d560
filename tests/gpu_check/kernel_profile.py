"""Nsight Compute on one warm step of a job."""

import collections
import csv
import itertools
import sys

from host import ROOT
from report import Verdict
from sanitizer import require_tool
from work import Ended, require, require_success

# How many launches to profile: more than a step has.
LAUNCHES = {"char": 200, "large": 1500}
# Far beyond the check at start, whose kernels would otherwise be taken for a step's.
SKIPPED_LAUNCHES = 15_000
# Few, since every further pass over a kernel saves and restores the GPU's memory.
TIME, BYTES = "gpu__time_duration.sum", "dram__bytes.sum"
TENSOR = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
REGISTERS = "launch__registers_per_thread"
REFUSALS = ("ERR_NVGPUCTRPERM", "Failed to initialize the profiler", "Profiling is not supported")


def read_launches(lines):
    """The table has a row for each launch and metric, and the tool's remarks stand among them."""
    table = itertools.dropwhile(lambda line: not line.startswith('"ID",'), lines)
    launches = {}
    for row in csv.DictReader(line for line in table if line.startswith('"')):
        kernel = row["Kernel Name"], row["Grid Size"], row["Block Size"]
        launch = launches.setdefault(row["ID"], {"kernel": kernel})
        value = row["Metric Value"].replace(",", "")
        launch[row["Metric Name"]] = float(value) if value[:1].isdigit() else float("nan")
    return list(launches.values())


def one_step(launches):
    """The shortest run of launches that repeats to the end, or None if too few were seen to tell."""
    kernels = [launch["kernel"] for launch in launches]
    periods = (period for period in range(1, len(kernels) * 2 // 3 + 1) if kernels[period:] == kernels[:-period])
    return next((launches[:period] for period in periods), None)


def table_of(launches):
    groups = collections.defaultdict(list)
    for launch in launches:
        groups[launch["kernel"]].append(launch)
    yield f"{'us':>10}{'launches':>10}{'GB/s':>8}{'tensor %':>10}{'registers':>11}  grid, block and kernel"
    for (name, grid, block), group in sorted(groups.items(), key=lambda pair: -sum(one[TIME] for one in pair[1])):
        nanoseconds, moved, tensor = (sum(one[metric] for one in group) for metric in (TIME, BYTES, TENSOR))
        figures = f"{nanoseconds / 1e3:10.1f}{len(group):10}{moved / nanoseconds:8.0f}{tensor / len(group):10.0f}"
        yield f"{figures}{group[0][REGISTERS]:11.0f}  {grid} {block} {name[:200]}"


def profile_job(work, ncu, name):
    job = work.output(sys.executable, ROOT / "tests/bench/workloads.py", work.host.scratch / "bench", name)[-1]
    table = work.host.scratch / f"{name}.csv"
    # Locking the clocks would change the GPU's settings.
    command = [ncu, "--clock-control", "none", "--cache-control", "none", "--target-processes", "all", "--kill", "yes"]
    command += ["--launch-skip", SKIPPED_LAUNCHES, "--launch-count", LAUNCHES[name], "--csv", "--print-units", "base"]
    command += ["--metrics", ",".join((TIME, BYTES, TENSOR, REGISTERS)), "--log-file", table]
    command += [work.host.congru, "bench", job, "--gpus=0", "--steps=3000", "--set=train.precision=bf16"]
    is_last = name == list(LAUNCHES)[-1]
    status, output = work.run([*command, "--set=cluster.timeout_seconds=600"], deadline=is_last and work.deadline)
    lines = table.read_text(errors="replace").splitlines() if table.exists() else []
    remarks = output + [line for line in lines if line.startswith("==")]
    if refusals := [line for line in remarks if any(words in line for words in REFUSALS)]:
        raise Ended(Verdict.UNAVAILABLE, "ncu cannot read this GPU's counters", refusals)
    launches = read_launches(lines)
    # Once it has them all, ncu kills the job, so the status says nothing.
    if len(launches) < LAUNCHES[name]:
        require_success(status, remarks)
        require(False, f"ncu has profiled {len(launches)} of {LAUNCHES[name]} launches", remarks)
    step = one_step(launches)
    what = "one step" if step else "no whole step, since the launches do not repeat"
    launches = step or launches
    work.log(f"\n{name} in bf16, {what}: {len(launches)} launches, {sum(one[TIME] for one in launches) / 1e3:.0f} us")
    work.log("\n".join(table_of(launches)) + "\n")


def profile(work):
    ncu = require_tool(work.host, "ncu")
    for name in LAUNCHES:
        work.check(name, profile_job, ncu, name)
