"""Times an epoch of `Optimizer.batches` over Parquet files beside pyarrow's `iter_batches`, on one core.

    parquet_bench.py FOLDER [--gigabytes 1] [--shape clicks] [--row-group 1048576] [--batch 1024 4096]

It writes the files, unless the folder has some. Each reader has a process of its own, whose peak memory is shown.
"""

import argparse
import multiprocessing
import os
import resource
import time
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet

# The numbers of columns of ids, of floats, of lists of ids, and of texts.
SHAPES = {"clicks": (26, 13, 0, 0), "mixed": (4, 4, 2, 2), "narrow": (2, 1, 0, 0), "wide": (100, 200, 0, 0)}


def table_of(shape, rows, random):
    ids, floats, lists, texts = SHAPES[shape]
    columns = {f"id{at}": random.integers(0, 10 ** (2 + at % 12), rows) for at in range(ids)}
    columns |= {f"float{at}": random.random(rows, numpy.float32) for at in range(floats)}
    for at in range(lists):
        offsets = numpy.append(0, random.integers(0, 30, rows).cumsum()).astype(numpy.int32)
        columns[f"list{at}"] = pyarrow.ListArray.from_arrays(offsets, random.integers(0, 10**7, offsets[-1]))
    for at in range(texts):
        columns[f"text{at}"] = pyarrow.array(random.integers(0, 10 ** (3 + 9 * at), rows)).cast(pyarrow.string())
    return pyarrow.table(columns)


def write_files(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    random, size = numpy.random.default_rng(0), 0
    while size < options.gigabytes * 1e9:
        path = options.folder / f"{size:012}.parquet"
        pyarrow.parquet.write_table(table_of(options.shape, 1 << 20, random), path, options.row_group)
        size += path.stat().st_size


def with_pyarrow(files, batch_size):
    start, rows = time.perf_counter(), 0
    for file in files:
        rows += sum(map(len, pyarrow.parquet.ParquetFile(file).iter_batches(batch_size)))
    return rows / (time.perf_counter() - start)


def with_congru(files, batch_size):
    import torch

    import congru.data
    import congru.torch

    optimizer = congru.torch.Optimizer(torch.nn.Linear(1, 1), congru.SGD())
    start = time.perf_counter()
    texts = [name for name in pyarrow.parquet.read_schema(files[0]).names if name.startswith("text")]
    data = congru.data.Parquet(files, hashed=texts)
    rows = sum(len(batch["id0"]) for batch in optimizer.batches(data, batch_size))
    assert rows == len(data)
    return rows / (time.perf_counter() - start)


def measured(function, *given):
    return function(*given), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def alone(function, *given):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measured, (function, *given))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--shape", choices=SHAPES, default="clicks")
    parser.add_argument("--row-group", type=int, default=1 << 20)
    parser.add_argument("--batch", type=int, nargs="+", default=[1024, 4096, 65536])
    options = parser.parse_args()
    if not any(options.folder.glob("*.parquet")):
        alone(write_files, options)
    files = sorted(options.folder.glob("*.parquet"))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for size in options.batch:
        (theirs, _), (ours, peak) = (alone(reader, files, size) for reader in (with_pyarrow, with_congru))
        print(f"batch {size}: pyarrow {theirs:,.0f} rows/s, batches {ours:,.0f} ({ours / theirs:.2f}), {peak} MiB")


if __name__ == "__main__":
    main()
