"""Passes 100 million different ids through a table that is capped at 10 million rows, and prints a table."""

import resource
import statistics
import time

import numpy

import congru

IDS_EACH_STEP, STEPS_EACH_LINE, LINES, WIDTH = 100_000, 200, 5, 8

store = congru.Store(congru.RowWiseAdagrad())
store.declare_table("ids", None, WIDTH, bound=1, max_rows=10_000_000)
print("| Ids so far | Rows | Peak MiB | The median step, ms |\n| --- | --- | --- | --- |")
seconds = []
for step in range(LINES * STEPS_EACH_LINE):
    # An odd factor keeps them different.
    ids = numpy.arange(step * IDS_EACH_STEP, (step + 1) * IDS_EACH_STEP) * (2**62 + 2**31 - 1)
    began = time.perf_counter()
    store.push("ids", store.pull("ids", ids), ids)
    store.step()
    seconds.append(time.perf_counter() - began)
    if len(seconds) % STEPS_EACH_LINE == 0:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        median = 1000 * statistics.median(seconds[-STEPS_EACH_LINE:])
        print(f"| {len(seconds) * IDS_EACH_STEP:,} | {store.row_count('ids'):,} | {peak:.0f} | {median:.1f} |")
