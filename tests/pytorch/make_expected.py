#!/usr/bin/env python3
"""Trains a few tiny jobs in PyTorch, in float64, and writes what Congru's tests expect.

Each folder under expected/ gets the job, its starting and final weights, and its metrics. Dropout masks and
negatives are drawn as docs/architecture.md specifies, so those jobs agree number for number too.
Needs torch and safetensors.
"""

import bisect
import itertools
import json
from collections import Counter
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy

HERE = Path(__file__).parent
DROPOUT, NEGATIVES = 1, 2

BASE = {
    "data": {"train": "../../train.txt", "valid": "../../valid.txt", "tokens": "word", "min_count": 1},
    "model": {"embedding": 5, "hidden": 7, "layers": 2, "dropout": 0, "tied": False, "sparse": True, "samples": 0},
    "train": {"batch": 5, "length": 4, "steps": 12, "optimizer": "adam", "rate": 0.02, "momentum": 0},
}
BASE["model"] |= {"init": "start.safetensors"}
BASE["train"] |= {"weight_decay": 0, "clip": 0, "decay": 0.7, "decay_after": 1, "warmup": 0, "seed": 3}

JOBS = {
    "adam": {"clip": 0.25, "weight_decay": 0.1, "warmup": 3},
    "adam_tied_dense": {"tied": True, "embedding": 7, "sparse": False, "min_count": 2},
    "sgd_characters": {"optimizer": "sgd", "rate": 0.7, "tokens": "char", "length": 13, "layers": 1},
    "sgd_momentum_dense": {"optimizer": "sgd", "rate": 0.3, "momentum": 0.9, "weight_decay": 0.01, "sparse": False},
    "adagrad_sampled": {"optimizer": "adagrad", "rate": 0.1, "samples": 9, "clip": 0.3},
    "adadelta_dropout": {"optimizer": "adadelta", "rate": 5, "dropout": 0.25, "embedding": 11, "layers": 3},
    "adam_sampled_tied": {"tied": True, "embedding": 7, "samples": 6, "dropout": 0.5, "clip": 0.3},
    "sgd_sampled_dense": {"optimizer": "sgd", "rate": 0.3, "momentum": 0.5, "samples": 4, "sparse": False},
}


def philox(seed, use, site, counter):
    """Philox-4x32 with ten rounds."""
    word = 2**32
    (a, b, c, d), low, high = counter, seed, use << 24 | site
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second // word ^ b ^ low, second % word, first // word ^ d ^ high, first % word
        low, high = (low + 0x9E3779B9) % word, (high + 0xBB67AE85) % word
    return a, b, c, d


def tokens_of(name, job):
    lines = (HERE / name).read_text().splitlines()
    pieces = [list(line) for line in lines] if job["tokens"] == "char" else [line.split() for line in lines if line]
    return [token for piece in pieces for token in [*piece, "<eos>"]]


class Network(nn.Module):
    def __init__(self, job, counts):
        super().__init__()
        self.job, self.chances = job, counts**0.75 / (counts**0.75).sum()
        self.embedding = nn.Embedding(len(counts), job["embedding"])
        self.gru = nn.GRU(job["embedding"], job["hidden"], job["layers"])
        self.output = nn.Linear(job["hidden"], len(counts))
        if job["tied"]:
            self.output.weight = self.embedding.weight

    def drop(self, values, step, site):
        rate = self.job["dropout"]
        if not (rate and step):
            return values
        mask = torch.empty_like(values)
        for time, lane, feature in itertools.product(*map(range, values.shape)):
            bits = philox(self.job["seed"], DROPOUT, site, (feature // 8, time, lane, step))[feature % 8 // 2]
            mask[time, lane, feature] = (bits >> feature % 2 * 16) % 65536 >= int(rate * 65536)
        return values * mask / (1 - rate)

    def features(self, inputs, state, step):
        """`step` is None in an evaluation. The layers run one by one, to put masks between them."""
        values, states = self.drop(self.embedding(inputs), step, 0), []
        for layer, weights in enumerate(self.gru.all_weights):
            values, last = torch.gru(values, state[layer : layer + 1], weights, True, 1, 0.0, True, False, False)
            values = self.drop(values, step, layer + 1)
            states.append(last.detach())
        return values.flatten(0, 1), torch.cat(states)

    def negatives(self, step):
        edges = self.chances.cumsum(0).tolist()
        draws = (philox(self.job["seed"], NEGATIVES, 0, (draw, 0, step, 0)) for draw in range(self.job["samples"]))
        return torch.tensor([bisect.bisect(edges, ((a << 32 | b) >> 11) / 2**53) for a, b, _, _ in draws])

    def loss(self, features, targets, step):
        """Also returns the classes that a sampled softmax looked at."""
        logits = self.output(features)
        if not (self.job["samples"] and step):
            return cross_entropy(logits, targets), None
        drawn = self.negatives(step)
        classes = torch.cat([targets[:, None], drawn.expand(len(targets), -1)], 1)
        hits = (classes == targets[:, None]) & (torch.arange(classes.shape[1]) > 0)
        corrected = (logits.gather(1, classes) - self.chances[classes].log()).masked_fill(hits, -torch.inf)
        return cross_entropy(corrected, torch.zeros_like(targets)), classes


def lazy_rows(network, inputs, classes):
    """For each lazily updated table, the rows that this step may change."""
    job = network.job
    if not job["sparse"] or (job["tied"] and classes is None):
        return {}
    rows = {network.embedding.weight: set(inputs.flatten().tolist())}
    for table in [network.output.weight, network.output.bias] if classes is not None else []:
        rows[table] = rows.get(table, set()) | set(classes.flatten().tolist())
    return rows


@torch.no_grad()
def update(optimizer, rows):
    def slots(table):
        return {"": table} | {name: value for name, value in optimizer.state[table].items() if name != "step"}

    old = {table: {name: value.clone() for name, value in slots(table).items()} for table in rows}
    optimizer.step()
    for table, used in rows.items():
        unused = [row for row in range(len(table)) if row not in used]
        for name, value in slots(table).items():
            value[unused] = old[table][name][unused] if name in old[table] else 0


def train(job, network, text, valid):
    kind = {"sgd": "SGD", "adam": "AdamW", "adagrad": "Adagrad", "adadelta": "Adadelta"}[job["optimizer"]]
    options = {"momentum": job["momentum"]} if kind == "SGD" else {}
    optimizer = getattr(torch.optim, kind)(network.parameters(), weight_decay=job["weight_decay"], **options)
    lanes = text[: len(text) - len(text) % job["batch"]].reshape(job["batch"], -1).T
    starts = range(0, len(lanes) - 1, job["length"])
    state = torch.zeros(job["layers"], job["batch"], job["hidden"])
    for step in range(1, job["steps"] + 1):
        epochs_done, position = divmod(step - 1, len(starts))
        window = lanes[starts[position] :][: job["length"] + 1]
        features, state = network.features(window[:-1], state * (position > 0), step)
        loss, classes = network.loss(features, window[1:].flatten(), step)
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(network.parameters(), job["clip"] or torch.inf)
        decay = job["decay"] ** max(0, epochs_done + 1 - job["decay_after"])
        optimizer.param_groups[0]["lr"] = job["rate"] * decay * min(1, step / (job["warmup"] or 1))
        update(optimizer, lazy_rows(network, window[:-1], classes))
        yield {"event": "step", "loss": loss.item(), "norm": norm.item()}
        if position == len(starts) - 1 or step == job["steps"]:
            inputs = torch.cat([torch.tensor([1]), valid[:-1]])[:, None]
            features, _ = network.features(inputs, torch.zeros_like(state[:, :1]), None)
            yield {"event": "eval", "loss": network.loss(features, valid, None)[0].item()}


def save_weights(network, path):
    save_file({name: value.detach().float() for name, value in network.named_parameters()}, path)


def make(name, changes):
    job = {key: value for table in BASE.values() for key, value in table.items()} | changes
    folder = HERE / "expected" / name
    folder.mkdir(parents=True, exist_ok=True)
    tables = ([f"[{table}]", *(f"{key} = {json.dumps(job[key])}" for key in keys)] for table, keys in BASE.items())
    (folder / "job.toml").write_text("\n".join(itertools.chain(*tables)) + "\n")

    seen = Counter(token for token in tokens_of("train.txt", job) if token != "<eos>")
    frequent = sorted((-count, token.encode(), token) for token, count in seen.items() if count >= job["min_count"])
    ids = {"<eos>": 1} | {token: rank + 2 for rank, (_, _, token) in enumerate(frequent)}
    text, valid = (torch.tensor([ids.get(t, 0) for t in tokens_of(f"{s}.txt", job)]) for s in ("train", "valid"))

    torch.manual_seed(1)
    network = Network(job, text.bincount().double()).float().double()
    save_weights(network, folder / "start.safetensors")
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in train(job, network, text, valid)))
    save_weights(network, folder / "final.safetensors")


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    for job_name, job_changes in JOBS.items():
        make(job_name, job_changes)
