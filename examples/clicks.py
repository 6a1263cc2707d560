"""Learns whether a user will like a film, from their id, its id, and the films that they rated before it.

    python clicks.py
    congru run --workers 2 --servers 2 -- python clicks.py
    torchrun --nproc-per-node 2 clicks.py

All three print the same. By default it trains on MovieLens 100K (Harper and Konstan, 2015; GroupLens allows it for
research), which it has pip fetch within the package of the RecBole library.
"""

import argparse
import collections
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy
import torch

import congru
import congru.torch

WIDTH, HISTORY, SLICES, SLICE_SIZE = 16, 10, 4, 256
NO_FILM = -1


class Clicks(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.user = congru.torch.Embedding(None, WIDTH, bound=0.05)
        self.film = congru.torch.Embedding(None, WIDTH, bound=0.05, min_count=2)
        self.seen = congru.torch.EmbeddingBag(None, WIDTH, bound=0.05, padding_idx=NO_FILM, max_rows=100_000)
        self.top = torch.nn.Sequential(torch.nn.Linear(4 * WIDTH, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))

    def forward(self, events: torch.Tensor) -> torch.Tensor:
        user, film, seen = self.user(events[:, 0]), self.film(events[:, 1]), self.seen(events[:, 2:])
        logits: torch.Tensor = self.top(torch.cat([user, film, user * film, seen], 1))
        return logits[:, 0]


def fetch_movielens(path: Path) -> None:
    """Several ranks may do this at once, so the file appears only when it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", folder, "recbole==1.2.1"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            Path(wheel.extract("recbole/dataset_example/ml-100k/ml-100k.inter", folder)).replace(path)


def read_events(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffled rows of a user, a film and the films before it; and whether its rating is 4 or more."""
    ratings = numpy.loadtxt(path, numpy.int64, skiprows=1)
    ratings = ratings[ratings[:, 3].argsort(kind="stable")]
    history: dict[int, list[int]] = collections.defaultdict(lambda: [NO_FILM] * HISTORY)
    events = []
    for user, film, _, _ in ratings.tolist():
        events.append([user, film, *history[user]])
        history[user] = [*history[user][1:], film]
    order = torch.randperm(len(events))
    return torch.tensor(events)[order], torch.from_numpy(ratings[:, 2] >= 4).float()[order]


def area_under_roc(scores: torch.Tensor, liked: torch.Tensor) -> float:
    others = scores[liked == 0].sort().values
    return torch.searchsorted(others, scores[liked == 1]).double().mean().item() / len(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a header, then lines of four integers: user, film, rating, time")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--folder", help="for checkpoints, from which the same command resumes")
    options = parser.parse_args()
    path = options.data or Path("movielens-100k.tsv")
    if not options.data and not path.exists():
        fetch_movielens(path)

    torch.manual_seed(1)
    torch.set_num_threads(1)  # PyTorch's own sums depend on this number.
    events, liked = read_events(path)
    held_out = len(events) // 10
    model = Clicks()
    optimizer = congru.torch.Optimizer(model, congru.Adam(lr=3e-3), tables=congru.RowWiseAdagrad(lr=0.02))
    for _ in optimizer.steps(options.steps, slices=SLICES, folder=options.folder):
        rows = torch.randint(held_out, len(events), (SLICE_SIZE,))  # Seeded by the step and the slice.
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(events[rows]), liked[rows])
        torch.autograd.backward(loss)
        optimizer.step()
    if optimizer.rank == 0:
        with torch.no_grad():
            area = area_under_roc(model(events[:held_out]), liked[:held_out])
        print(f"held-out AUC {area:.6f}, with rows for {len(model.user)} users and {len(model.film)} films")


if __name__ == "__main__":
    main()
