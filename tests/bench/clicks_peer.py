"""Prints the median step of a click model with large tables, which all learn by Adagrad."""

import argparse
import dataclasses
import itertools
import json
import os
import statistics
import sys
import time

import torch
from click_shapes import SHAPES
from torch import nn

RATE, UNTIMED_STEPS = 0.05, 10


class Model(nn.Module):
    def __init__(self, shape, tables, pool):
        super().__init__()
        self.tables, self.pool = tables, pool
        widths = [shape.tables * shape.width, *[shape.hidden] * shape.layers]
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.layers.extend([nn.Linear(shape.hidden, 1), nn.Flatten(0)])

    def forward(self, ids):
        return self.layers(self.pool(self.tables, ids))


def one_by_one(offsets):
    return lambda bags, ids: torch.cat([bag(own, offsets) for bag, own in zip(bags.values(), ids, strict=True)], 1)


def with_congru(shape, names, offsets, any_id):
    import congru.torch

    def together(bags, ids):
        return torch.cat([*bags({name: (own, offsets) for name, own in zip(names, ids, strict=True)}).values()], 1)

    rows = None if any_id else shape.rows
    bags = congru.torch.EmbeddingBagCollection(
        {name: congru.torch.EmbeddingBag(rows, shape.width, mode="sum") for name in names}
    )
    model = Model(shape, bags, one_by_one(offsets) if shape.one_by_one else together).to(offsets.device)
    return model, congru.torch.Optimizer(model, congru.Adagrad(RATE))


def with_torch(shape, names, offsets, _):
    torch.sparse.check_sparse_tensor_invariants.disable()
    bags = nn.ModuleDict({name: nn.EmbeddingBag(shape.rows, shape.width, mode="sum", sparse=True) for name in names})
    model = Model(shape, bags, one_by_one(offsets)).to(offsets.device)
    return model, torch.optim.Adagrad(model.parameters(), RATE)


def with_torchrec(shape, names, *_):
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import planner
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

    torch.distributed.init_process_group("gloo")
    configs = [torchrec.EmbeddingBagConfig(shape.rows, shape.width, name, feature_names=[name]) for name in names]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.Adagrad, bags.parameters(), {"lr": RATE})
    lengths = torch.full((len(names) * shape.examples,), shape.ids_each, dtype=torch.int32)
    model = Model(
        shape,
        bags,
        lambda tables, ids: tables(torchrec.KeyedJaggedTensor(names, ids.ravel(), lengths=lengths)).values(),
    )
    whole_tables = {name: planner.ParameterConstraints(["table_wise"], ["fused"]) for name in names}
    topology = planner.Topology(torch.distributed.get_world_size(), "cpu")
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.EmbeddingShardingPlanner(topology, constraints=whole_tables).collective_plan(model, sharders)
    sharded = torchrec.distributed.DistributedModelParallel(model, None, torch.device("cpu"), plan, sharders)
    return sharded, torch.optim.Adagrad(model.layers.parameters(), RATE)


def step_seconds(model, optimizer, batches, offsets, hinted):
    ends = []
    # Hints are best given from the host.
    for ids, later in zip(batches.to(offsets.device), batches.roll(-1, 0), strict=True):
        for bag, own in zip(hinted, later if hinted else (), strict=True):
            bag.prefetch(own)
        nn.functional.binary_cross_entropy_with_logits(model(ids), (ids[0, offsets] % 2).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
        if offsets.is_cuda:
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(ends[UNTIMED_STEPS:]))


if __name__ == "__main__":
    systems = {"congru": with_congru, "torch": with_torch, "torchrec": with_torchrec}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=systems)
    parser.add_argument("--shape", choices=SHAPES, default="usual")
    parser.add_argument("--top", type=int, nargs=2, metavar=("LAYERS", "HIDDEN"), help="in place of the shape's")
    parser.add_argument("--any-id", action="store_true", help="give Congru tables for any id")
    parser.add_argument("--no-hints", action="store_true", help="do not prefetch")
    parser.add_argument("--cuda", action="store_true", help="put the model on a GPU")
    parser.add_argument("--tiny", action="store_true", help="only rehearse the code")
    given = parser.parse_args()
    if given.cuda and not torch.cuda.is_available():
        print("PyTorch finds no GPU.")
        sys.exit(77)
    own_shape = dataclasses.replace(SHAPES[given.shape], **{"rows": 100, "examples": 8} if given.tiny else {})
    if given.top:
        own_shape = dataclasses.replace(own_shape, layers=given.top[0], hidden=given.top[1])
    count, rank = own_shape.examples * own_shape.ids_each, int(os.environ.get("RANK", 0))
    starts = torch.arange(0, count, own_shape.ids_each, device="cuda" if given.cuda else "cpu")
    torch.set_num_threads(1)
    table_names = [f"t{number}" for number in range(own_shape.tables)]
    own_model, own_optimizer = systems[given.system](own_shape, table_names, starts, given.any_id)
    torch.manual_seed(rank)
    # Zipf's counts, with the frequent ids far apart.
    ranks = (own_shape.rows ** torch.rand(own_shape.steps, own_shape.tables, count, dtype=torch.float64)).long()
    all_ids = ranks * (2**62 + 2**31 - 1) if given.any_id else ranks * 618_031 % own_shape.rows
    takes_hints = list(own_model.tables.values()) if given.system == "congru" and not given.no_hints else []
    seconds = step_seconds(own_model, own_optimizer, all_ids, starts, takes_hints)
    if rank == 0:
        print(json.dumps({"step_ms": 1000 * seconds}), flush=True)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
