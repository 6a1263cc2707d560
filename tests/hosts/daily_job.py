"""A team's daily job and its serving process, for storage_test.py: daily_job.py data | train ROOT | serve ROOT."""

import sys
import time

import numpy
import pyarrow
import pyarrow.parquet
import torch

import congru
import congru.data
import congru.torch


class Clicks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.user, self.item, self.out = (
            congru.torch.Embedding(None, 8),
            torch.nn.Embedding(100_000, 8),
            torch.nn.Linear(8, 1),
        )

    def forward(self, batch):
        return self.out(self.user(batch["user"]) * self.item(batch["item"]) + self.item(batch["item"]))[:, 0]

    def loss(self, batch):
        return torch.nn.functional.binary_cross_entropy_with_logits(self(batch), batch["label"].float())


def write_data():
    random = numpy.random.default_rng(0)
    for name in ("tuesday/0", "tuesday/1", "valid/0"):
        item = random.integers(2000, size=16384)
        table = pyarrow.table({"user": random.integers(50, size=16384) << 40, "item": item, "label": item % 2})
        pyarrow.parquet.write_table(table, f"s3://shop/clicks/{name}.parquet", row_group_size=4096)


def accuracy_of(results):
    return torch.cat([(scores > 0) == labels for scores, labels in results]).float().mean().item()


def train(root, pause):
    torch.manual_seed(0)
    model = congru.torch.convert(Clicks())
    optimizer = congru.torch.Optimizer(model, congru.AdamW(lr=1e-2), tables=congru.RowWiseAdagrad(lr=0.2))
    if not root:
        return optimizer.save("s3://shop/monday")
    optimizer.load("s3://shop/monday", strict=False)
    data, valid = (congru.data.Parquet(f"s3://shop/clicks/{part}/*.parquet") for part in ("tuesday", "valid"))
    plateau, best = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max"), 0
    for _ in range(3):
        for batch in optimizer.batches(data, 1024, slices=8, folder=f"{root}/tuesday", checkpoint_steps=8):
            loss = model.loss(batch)
            loss.backward()
            optimizer.step(log={"loss": loss})
            time.sleep(pause)
        score = optimizer.evaluate(valid, 4096, lambda batch: (model(batch), batch["label"]), reduce=accuracy_of)
        plateau.step(score)
        if score <= best:
            break
        best = score
        optimizer.save(f"{root}/best")


def serve(root):
    model = congru.torch.convert(Clicks())
    saved = congru.torch.restore(model, f"{root}/tuesday")
    answers = model({"user": torch.arange(4) << 40, "item": torch.arange(4)}).tolist()
    print(saved.step, saved.digest, congru.SavedModel(f"{root}/best").digest, saved.refresh(), answers)


torch.set_num_threads(1)
match sys.argv[1:]:
    case ["data"]:
        write_data()
        train(None, 0)
    case ["train", root, *slowly]:
        train(root, 0.02 if slowly else 0)
    case ["serve", root]:
        serve(root)
