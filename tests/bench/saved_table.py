"""Trains a table of 2 GiB through two checkpoints, and prints its steps: saved_table.py FOLDER [--any-id]."""

import itertools
import json
import sys
import time

import numpy

import congru

ROWS, WIDTH, IDS_EACH_STEP, STEPS_EACH_SAVE = 1 << 22, 64, 20_000, 1000

store = congru.Store(congru.Adagrad())
store.declare_table("rows", None if "--any-id" in sys.argv else ROWS, WIDTH, bound=1)
for first in range(0, ROWS, ROWS // 32):
    store.push("rows", numpy.ones((ROWS // 32, WIDTH), numpy.float32), numpy.arange(first, first + ROWS // 32))
    store.step()
generator, ends = numpy.random.default_rng(1), []
for _ in store.steps(2 * STEPS_EACH_SAVE + 900, folder=sys.argv[1], checkpoint_steps=STEPS_EACH_SAVE):
    ids = (ROWS ** generator.random(IDS_EACH_STEP)).astype(numpy.int64) * 618_031 % ROWS
    store.push("rows", store.pull("rows", ids), ids)
    store.step()
    ends.append(time.perf_counter())
print(json.dumps({"seconds": [end - start for start, end in itertools.pairwise(ends[10:])]}))
