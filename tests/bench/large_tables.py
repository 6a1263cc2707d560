"""A click model on a table that is in memory, in bfloat16 or on disk: large_tables.py FOLDER. It needs root.

The servers of a run on disk get a control group of 1.3 times their limit, so that the page cache holds little.
"""

import argparse
import atexit
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from markdown import table

import congru

CONGRU = Path(congru.__file__).with_name("congru")
ROWS, WIDTH, FILLING, STEPS = 5_000_000, 64, 600, 150
MEMORY = ROWS * (WIDTH + 1) * 4 // 5


def confine(pid, most_bytes):
    """In a new group below this process's own. Under version 2 of control groups, that must be the root."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    kind, limit = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
    group = Path("/sys/fs/cgroup", kind, own[kind][1:], f"congru-{pid}")
    group.mkdir()
    atexit.register(group.rmdir)
    atexit.register((group.parent / "cgroup.procs").write_text, str(pid))
    (group / limit).write_text(str(most_bytes))
    (group / "cgroup.procs").write_text(str(pid))


def train(options):
    import torch

    import congru.torch

    torch.manual_seed(1), torch.set_num_threads(1)
    server = next(task["pid"] for task in json.loads(Path("out/tasks.json").read_text()) if task["name"] == "server/0")
    if options.confined:
        confine(server, int(1.3 * MEMORY))
    bag = congru.torch.EmbeddingBag(None if options.any_id else ROWS, WIDTH, mode="sum", storage=options.storage)
    sizes = [8 * WIDTH, options.hidden, options.hidden // 2]
    layers = [one for pair in itertools.pairwise(sizes) for one in (torch.nn.Linear(*pair), torch.nn.ReLU())]
    top = torch.nn.Sequential(*layers, torch.nn.Linear(sizes[-1], 1))
    model = torch.nn.ModuleList([bag, top])
    optimizer = congru.torch.Optimizer(model, congru.Adagrad(), tables=congru.RowWiseAdagrad())

    def zipf(count):
        return (ROWS ** torch.rand(count, 1, dtype=torch.double)).long() * 618_031 % ROWS

    # Every row exists, and the cache has seen the ids' distribution.
    for ids in itertools.chain(torch.arange(ROWS)[:, None].split(20_000), (zipf(4096) for _ in range(FILLING))):
        bag(ids).mean().backward()
        optimizer.step()
    batches, ends = [zipf(8 * 512) for _ in range(STEPS + 1)], []
    for ids, later in itertools.pairwise(batches):
        loss = top(bag(ids).view(512, -1)).square().mean()
        bag.prefetch(later)
        loss.backward()
        optimizer.step()
        ends.append(time.perf_counter())
    began = time.perf_counter()
    optimizer.save("saved")
    status = dict(line.split(":") for line in Path(f"/proc/{server}/status").read_text().splitlines())
    step = statistics.mean(end - start for start, end in itertools.pairwise(ends))
    print(json.dumps([step, int(status["VmHWM"].split()[0]) / 1024, time.perf_counter() - began]))


def measure(folder, hidden, *flags):
    with tempfile.TemporaryDirectory(dir=folder) as own:
        limits = [f"--set=cluster.table_memory={MEMORY}B", "--set=cluster.spill_folder=."]
        words = [CONGRU, "run", "--out=out", "--device=cpu", *(limits if "--confined" in flags else []), "--"]
        words += [sys.executable, os.path.abspath(__file__), "--train", f"--hidden={hidden}", *flags]
        printed = subprocess.run(words, cwd=own, stdout=subprocess.PIPE, text=True, check=True).stdout
        return *json.loads(printed.partition("] ")[2]), congru.SavedModel(Path(own, "saved")).digest


def compare(folder, hidden):
    for kind, flags in (("Fixed", []), ("For any id", ["--any-id"])):
        step, memory, saving, digest = measure(folder, hidden, *flags)
        yield [kind, "In memory", f"{1e3 * step:.1f}", "", f"{memory:.0f}", f"{saving:.1f}"]
        for where, flag in (("In bfloat16", "--storage=bf16"), ("On disk", "--confined")):
            own, peak, saving, same = measure(folder, hidden, *flags, flag)
            assert same == digest or flag != "--confined"
            yield [kind, where, f"{1e3 * own:.1f}", f"**{step / own:.2f}**", f"{peak:.0f}", f"{saving:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--storage", default="fp32")
    for name in ("--train", "--any-id", "--confined"):
        parser.add_argument(name, action="store_true")
    given = parser.parse_args()
    if given.train:
        train(given)
    else:
        header = ["Table", "Rows", "Step, ms", "Speed over that in memory", "The server's peak, MiB", "A whole save, s"]
        table(header, compare(given.folder, given.hidden))
