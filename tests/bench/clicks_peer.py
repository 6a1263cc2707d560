"""Prints the median step of a click model with 8 tables of a million rows: clicks_peer.py SYSTEM [FLAG...].

SYSTEM is congru, torch or torchrec. Each rank takes 2,048 examples a step, with 5 ids for each table.
--any-id gives Congru tables for any id, --cuda puts the model on a GPU, and --tiny only rehearses the code.
"""

import itertools
import json
import os
import statistics
import sys
import time

import torch
from torch import nn

NAMES = [f"t{number}" for number in range(8)]
ROWS, WIDTH, EXAMPLES, IDS_EACH, RATE = 10**6, 32, 2048, 5, 0.05
UNTIMED_STEPS, STEPS = 10, 70
if "--tiny" in sys.argv:
    ROWS, EXAMPLES = 100, 8
if "--cuda" in sys.argv and not torch.cuda.is_available():
    print("PyTorch finds no GPU.")
    sys.exit(77)
DEVICE = torch.device("cuda" if "--cuda" in sys.argv else "cpu")
OFFSETS = torch.arange(0, EXAMPLES * IDS_EACH, IDS_EACH, device=DEVICE)


class Model(nn.Module):
    def __init__(self, tables, pool):
        super().__init__()
        self.tables, self.pool = tables, pool
        self.layers = nn.Sequential(nn.Linear(len(NAMES) * WIDTH, 64), nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0))
        self.layers.to(DEVICE)

    def forward(self, ids):
        return self.layers(self.pool(self.tables, ids))


def with_congru(any_id):
    import congru.torch

    def pool(tables, ids):
        return torch.cat([*tables({name: (ids[at], OFFSETS) for at, name in enumerate(NAMES)}).values()], 1)

    bags = {name: congru.torch.EmbeddingBag(None if any_id else ROWS, WIDTH, mode="sum") for name in NAMES}
    model = Model(congru.torch.EmbeddingBagCollection(bags), pool)
    return model, congru.torch.Optimizer(model, congru.Adagrad(RATE))


def with_torch(_):
    torch.sparse.check_sparse_tensor_invariants.disable()
    bags = nn.ModuleList(nn.EmbeddingBag(ROWS, WIDTH, mode="sum", sparse=True, device=DEVICE) for _ in NAMES)
    model = Model(bags, lambda tables, ids: torch.cat([bag(ids[at], OFFSETS) for at, bag in enumerate(tables)], 1))
    return model, torch.optim.Adagrad(model.parameters(), RATE)


def with_torchrec(_):
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import planner
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

    torch.distributed.init_process_group("gloo")
    configs = [torchrec.EmbeddingBagConfig(ROWS, WIDTH, name, feature_names=[name]) for name in NAMES]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.Adagrad, bags.parameters(), {"lr": RATE})
    lengths = torch.full((len(NAMES) * EXAMPLES,), IDS_EACH, dtype=torch.int32)
    model = Model(
        bags, lambda tables, ids: tables(torchrec.KeyedJaggedTensor(NAMES, ids.ravel(), lengths=lengths)).values()
    )
    whole_tables = {name: planner.ParameterConstraints(["table_wise"], ["fused"]) for name in NAMES}
    topology = planner.Topology(torch.distributed.get_world_size(), "cpu")
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.EmbeddingShardingPlanner(topology, constraints=whole_tables).collective_plan(model, sharders)
    sharded = torchrec.distributed.DistributedModelParallel(model, None, torch.device("cpu"), plan, sharders)
    return sharded, torch.optim.Adagrad(model.layers.parameters(), RATE)


if __name__ == "__main__":
    any_id, rank = "--any-id" in sys.argv, int(os.environ.get("CONGRU_RANK") or os.environ.get("RANK", 0))
    torch.set_num_threads(1)
    model, optimizer = {"congru": with_congru, "torch": with_torch, "torchrec": with_torchrec}[sys.argv[1]](any_id)
    torch.manual_seed(rank)
    # Zipf's counts, with the frequent ids far apart.
    popularity = (ROWS ** torch.rand(STEPS, len(NAMES), EXAMPLES * IDS_EACH, dtype=torch.float64)).long()
    ends = []
    for ids in (popularity * (2**62 + 2**31 - 1) if any_id else popularity * 618_031 % ROWS).to(DEVICE):
        nn.functional.binary_cross_entropy_with_logits(model(ids), (ids[0, OFFSETS] % 2).float()).backward()
        optimizer.step()
        optimizer.zero_grad()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
    if rank == 0:
        seconds = statistics.median(end - start for start, end in itertools.pairwise(ends[UNTIMED_STEPS:]))
        print(json.dumps({"step_ms": 1000 * seconds}), flush=True)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
