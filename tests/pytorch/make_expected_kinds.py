#!/usr/bin/env python3
"""As make_expected.py, for the classifier, the recommender and the translator.

Each example goes through on its own, so nothing here pads. One batch holds them all, and their inputs differ in
length, which fixes each one's lane for dropout. Needs torch, safetensors and sacrebleu.
"""

import itertools
import json
from collections import Counter

import sacrebleu
import torch
from make_expected import DROPOUT, HERE, Network, lazy_rows, philox, save_weights, update
from torch import nn

EOS = 1
TEXTS = ["b", "c a", "d b b", "a a e c", "e d c b a", "b f a d d c", "c c a b e a d e b"]
HELD = ["a b", "e c d d a b g", "d", "c a e c"]

BASE = {
    "data": {"train": "train.tsv", "valid": "valid.tsv", "tokens": "word", "min_count": 2},
    "model": {"kind": "", "embedding": 5, "hidden": 6, "layers": 2, "bidirectional": True, "dropout": 0.25},
    "train": {"batch": 7, "length": 8, "steps": 10, "rate": 0.04, "clip": 0.5, "smoothing": 0, "seed": 3},
}
BASE["model"] |= {"tied": False, "sparse": True, "samples": 0, "init": "start.safetensors"}
BASE["data"] |= {"lowercase": False, "history": "last"}
BASE["train"] |= {"weight_decay": 0, "keep": "last"}

JOBS = {
    "classifier": {"smoothing": 0.2},
    "classifier_one_way": {"bidirectional": False, "layers": 1, "dropout": 0, "sparse": False},
    "recommender": {"bidirectional": False, "min_count": 1},
    "recommender_sampled_tied": {"bidirectional": False, "embedding": 6, "tied": True, "samples": 5, "min_count": 1},
    "translator": {"tied": True, "smoothing": 0.1},
    "translator_sampled": {"bidirectional": False, "samples": 4, "dropout": 0},
    "translator_characters": {"tokens": "char", "layers": 1, "length": 40},
}


def rows_of(kind, texts):
    """The table's header and rows."""
    if kind == "classifier":
        return [("text", "label"), *((text, "xyz"[len(text) % 3]) for text in texts)]
    if kind == "translator":
        return [
            ("source", "target"),
            *((text, (text[::-1] + " a b").upper()[: 3 + len(text) // 4 * 4]) for text in texts),
        ]
    # More than 20 items, so that some targets miss the cutoff.
    sessions = [[f"{word}{place % 7}" for place, word in enumerate(["a", *text.split()])] for text in texts]
    return [("session", "item"), *((str(number), item) for number, items in enumerate(sessions) for item in items)]


def ranked(tokens, min_count, first=("<unk>", "<eos>")):
    counts = Counter(tokens)
    return [*first, *sorted((t for t in counts if counts[t] >= min_count), key=lambda t: (-counts[t], t))]


def raw_examples(job, rows):
    """The tokens of each input and target."""
    split = list if job["tokens"] == "char" else str.split
    if job["kind"] == "recommender":
        return [([item for _, item in events], []) for _, events in itertools.groupby(rows, lambda row: row[0])]
    return [(split(text), split(other) if job["kind"] == "translator" else [other]) for text, other in rows]


class Data:
    def __init__(self, job, train, valid):
        self.kind, self.references = job["kind"], [" ".join(target) for _, target in valid]
        sources, targets = (list(itertools.chain(*side)) for side in zip(*train, strict=True))
        self.inputs = ranked(sources, job["min_count"])
        self.classes = (
            ranked(targets, 1, ()) if self.kind == "classifier" else ranked(targets or sources, job["min_count"])
        )
        self.train = sorted((self.pose(example, job["length"]) for example in train), key=lambda pair: len(pair[0]))
        self.valid = [self.pose(example, 1000) for example in valid]
        counted = [self.pose(e, 1000)[1] if targets else self.numbered(e[0], self.inputs) for e in train]
        self.counts = torch.cat(counted).bincount(minlength=len(self.classes)).double()

    @staticmethod
    def numbered(tokens, names):
        return torch.tensor([names.index(token) if token in names else 0 for token in tokens])

    def pose(self, example, length):
        source, target = example
        if self.kind == "recommender":
            items = self.numbered(source, self.inputs)[-length - 1 :]
            return items[:-1], items[1:]
        target = target if self.kind == "classifier" else [*target, "<eos>"]
        return self.numbered([*source, "<eos>"], self.inputs)[:length], self.numbered(target, self.classes)[:length]


class Model(nn.Module):
    negatives, loss = Network.negatives, Network.loss

    def __init__(self, job, data):
        super().__init__()
        self.job, self.chances = job, data.counts**0.75 / (data.counts**0.75).sum()
        self.step = self.lane = None
        width, hidden, both, layers = job["embedding"], job["hidden"], job["bidirectional"], job["layers"]
        translates = job["kind"] == "translator"
        self.embedding = nn.Embedding(len(data.classes if translates else data.inputs), width)
        self.gru = nn.GRU(width, hidden, layers, bidirectional=both and not translates)
        self.output = nn.Linear(width if translates else hidden * (1 + both), len(data.classes))
        if translates:
            self.source_embedding = nn.Embedding(len(data.inputs), width)
            self.encoder = nn.GRU(width, hidden // (1 + both), layers, bidirectional=both)
            self.bridge, self.key = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden, bias=False)
            self.combine = nn.Linear(2 * hidden, width)
        if job["tied"]:
            self.output.weight = self.embedding.weight

    def drop(self, values, site):
        rate = self.job["dropout"]
        if not (rate and self.step):
            return values
        mask = torch.empty_like(values)
        for time, feature in itertools.product(*map(range, values.shape)):
            words = philox(self.job["seed"], DROPOUT, site, (feature // 8, time, self.lane, self.step))
            mask[time, feature] = (words[feature % 8 // 2] >> feature % 2 * 16) % 65536 >= int(rate * 65536)
        return values * mask / (1 - rate)

    def run(self, gru, values, first_site=0, start=None):
        ways = 1 + gru.bidirectional
        state = torch.zeros(ways, 1, gru.hidden_size) if start is None else start.view(1, 1, -1)
        for layer in range(gru.num_layers):
            weights = list(itertools.chain(*gru.all_weights[layer * ways :][:ways]))
            values = self.drop(values, first_site + layer)[:, None]
            values = torch.gru(values, state, weights, True, 1, 0.0, True, gru.bidirectional, False)[0][:, 0]
        return values

    def features(self, source, fed):
        """`fed` is what `embedding` reads."""
        layers = self.job["layers"]
        if self.job["kind"] != "translator":
            states = self.run(self.gru, self.embedding(fed))
            return self.drop(states.amax(0, keepdim=True) if self.job["kind"] == "classifier" else states, layers)
        memory = self.run(self.encoder, self.source_embedding(source), layers + 1)
        states = self.run(self.gru, self.embedding(fed), start=self.bridge(memory.mean(0)).tanh())
        context = (states @ self.key(memory).T).softmax(1) @ memory
        return self.drop(self.combine(torch.cat([states, context], 1)).tanh(), layers)

    def read(self, examples, step):
        """The features, the targets, and what was fed."""
        self.step, features, fed = step, [], []
        for self.lane, (source, target) in enumerate(examples):
            fed.append(torch.cat([torch.tensor([EOS]), target[:-1]]) if self.job["kind"] == "translator" else source)
            features.append(self.features(source, fed[-1]))
        return torch.cat(features), torch.cat([target for _, target in examples]), torch.cat(fed)

    def translate(self, source, width=5):
        live, ended = [(0.0, [])], []
        # One step past the limit shows which end there. No target here is long enough to raise the limit.
        for _ in range(2 * len(source) + 10 + 1):
            grown = [
                (total + chance, [*path, token])
                for total, path in live
                for token, chance in enumerate(
                    self.output(self.features(source, torch.tensor([EOS, *path]))[-1]).log_softmax(0).tolist()
                )
            ]
            kept = sorted(grown, reverse=True)[: width - len(ended)]
            ended += [(total / len(path), total, path[:-1]) for total, path in kept if path[-1] == EOS]
            live = [(total, path) for total, path in kept if path[-1] != EOS]
        if live and (not ended or live[0][0] > max(ended)[1]):
            return live[0][1][:-1]
        return max(ended)[2]


@torch.no_grad()
def evaluation(model, data):
    features, targets, _ = model.read(data.valid, None)
    line = {"event": "eval", "loss": model.loss(features, targets, None)[0].item()}
    logits = model.output(features)
    if data.kind == "classifier":
        return line | {"accuracy": (logits.argmax(1) == targets).double().mean().item()}
    if data.kind == "recommender":
        ranks = [
            (row[2:] >= row[target]).sum().item() if target else 99 for row, target in zip(logits, targets, strict=True)
        ]
        hits = [rank for rank in ranks if rank <= 20]
        return line | {"recall_at_20": len(hits) / len(ranks), "mrr_at_20": sum(1 / r for r in hits) / len(ranks)}
    texts = [" ".join(data.classes[token] for token in model.translate(source)) for source, _ in data.valid]
    return line | {"bleu": sacrebleu.corpus_bleu(texts, [data.references], tokenize="none").score}


def train(job, model, data):
    optimizer = torch.optim.AdamW(model.parameters(), job["rate"], weight_decay=0)
    for step in range(1, job["steps"] + 1):
        features, targets, fed = model.read(data.train, step)
        loss, classes = model.loss(features, targets, step)
        if job["smoothing"]:
            loss = nn.functional.cross_entropy(model.output(features), targets, label_smoothing=job["smoothing"])
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), job["clip"])
        rows = lazy_rows(model, fed, classes)
        if data.kind == "translator":
            rows[model.source_embedding.weight] = set(torch.cat([source for source, _ in data.train]).tolist())
        update(optimizer, rows)
        yield {"event": "step", "loss": loss.item(), "norm": norm.item()}
        yield evaluation(model, data)


def make(name, changes):
    job = {key: value for table in BASE.values() for key, value in table.items()} | changes
    job["kind"] = name.split("_")[0]
    folder = HERE / "expected" / name
    folder.mkdir(parents=True, exist_ok=True)
    tables = ([f"[{table}]", *(f"{key} = {json.dumps(job[key])}" for key in keys)] for table, keys in BASE.items())
    (folder / "job.toml").write_text("\n".join(itertools.chain(*tables)) + "\n")
    splits = {"train": rows_of(job["kind"], TEXTS), "valid": rows_of(job["kind"], HELD)}
    for split, rows in splits.items():
        (folder / f"{split}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))

    data = Data(job, *(raw_examples(job, rows[1:]) for rows in splits.values()))
    torch.manual_seed(1)
    model = Model(job, data).float().double()
    save_weights(model, folder / "start.safetensors")
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in train(job, model, data)))
    save_weights(model, folder / "final.safetensors")


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    for job_name, job_changes in JOBS.items():
        make(job_name, job_changes)
