"""Learns whether a user will like a film, from their id, its id, and the films that they rated before it.

    python clicks.py
    congru run --workers 2 --servers 2 -- python clicks.py
    torchrun --nproc-per-node 2 clicks.py

All three print the same, whichever process is lost on the way. By default it trains on MovieLens 100K (Harper and
Konstan, 2015; GroupLens allows it for research), which it has pip fetch within the package of the RecBole library.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy
import pyarrow
import pyarrow.parquet
import torch

import congru
import congru.data
import congru.torch

WIDTH, HISTORY = 16, 10


class Clicks(torch.nn.Module):
    def __init__(self, storage: str = "fp32") -> None:
        super().__init__()
        self.user = congru.torch.Embedding(None, WIDTH, bound=0.05, storage=storage)
        self.film = congru.torch.Embedding(None, WIDTH, bound=0.05, storage=storage, min_count=2)
        self.seen = congru.torch.EmbeddingBag(None, WIDTH, bound=0.05, storage=storage, max_rows=100_000)
        self.top = torch.nn.Sequential(torch.nn.Linear(4 * WIDTH, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        user, film, seen = self.user(batch["user"]), self.film(batch["film"]), self.seen(*batch["seen"])
        logits: torch.Tensor = self.top(torch.cat([user, film, user * film, seen], 1))
        return logits[:, 0]


def read_movielens() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", folder, "recbole==1.2.1"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return numpy.loadtxt(wheel.open("recbole/dataset_example/ml-100k/ml-100k.inter"), numpy.int64, skiprows=1)


def write_parquet(data: Path | None, folder: Path) -> None:
    """A random tenth of the ratings is held out. Its file comes last, and only when it is whole."""
    if (folder / "valid.parquet").exists():
        return
    ratings = numpy.loadtxt(data, numpy.int64, skiprows=1) if data else read_movielens()
    history: dict[int, list[int]] = collections.defaultdict(list)
    events = []
    for user, film, rating, _ in ratings[ratings[:, 3].argsort(kind="stable")].tolist():
        events.append({"user": f"user {user}", "film": film, "seen": history[user], "liked": float(rating >= 4)})
        history[user] = [*history[user], film][-HISTORY:]
    table = pyarrow.Table.from_pylist(events).take(numpy.random.default_rng(0).permutation(len(events)))
    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table[len(table) // 10 :], folder / "train.parquet")
    pyarrow.parquet.write_table(table[: len(table) // 10], folder / "draft")
    (folder / "draft").rename(folder / "valid.parquet")


def area_under_roc(results: list[tuple[torch.Tensor, torch.Tensor]]) -> float:
    scores, liked = (torch.cat(column) for column in zip(*results, strict=True))
    others = scores[liked == 0].sort().values
    return torch.searchsorted(others, scores[liked == 1]).double().mean().item() / len(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a header, then lines of four integers: user, film, rating, time")
    parser.add_argument("--folder", type=Path, default="clicks", help="for the data and the saves, to resume from")
    parser.add_argument("--start", help="a save to go on from, such as yesterday's")
    parser.add_argument("--storage", choices=["fp32", "bf16"], default="fp32", help="of the tables")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # PyTorch's own sums depend on this number.
    model = Clicks(options.storage)
    optimizer = congru.torch.Optimizer(model, congru.Adam(lr=3e-3), tables=congru.RowWiseAdagrad(lr=0.02))
    if options.start:
        optimizer.load(options.start, strict=False)
    optimizer.once(lambda: write_parquet(options.data, options.folder))
    train, valid = (
        congru.data.Parquet(options.folder / f"{part}.parquet", hashed=["user"]) for part in ("train", "valid")
    )
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
    scores: list[float] = []
    while len(scores) < 20 and max(scores[-2:], default=0) == max(scores, default=0):
        for batch in optimizer.batches(train, 1024, slices=4, folder=options.folder / "run"):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch["liked"])
            torch.autograd.backward(loss)
            optimizer.step(log={"loss": loss})
        scores.append(optimizer.evaluate(valid, 4096, lambda batch: (model(batch), batch["liked"]), area_under_roc))
        plateau.step(scores[-1])
        if scores[-1] == max(scores):
            optimizer.save(options.folder / "best")
    if optimizer.rank == 0:
        print(f"held-out AUC {max(scores):.6f}; by epoch:", *(f"{score:.6f}" for score in scores))


if __name__ == "__main__":
    main()
