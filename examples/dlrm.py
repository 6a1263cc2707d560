"""DLRM (Naumov et al., 2019), written for plain PyTorch. Only the two marked lines are for Congru.

    python dlrm.py
    congru run --workers 2 --servers 2 -- python dlrm.py

Its clicks are made up: each rank draws its own, from one hidden rule.
"""

import os

import torch
from torch import nn

import congru
import congru.torch

FIELDS, NUMBERS, WIDTH = (100_000, 5_000, 300, 12), 5, 16


def layers(*sizes: int) -> nn.Sequential:
    return nn.Sequential(
        *(one for pair in zip(sizes, sizes[1:], strict=False) for one in (nn.Linear(*pair), nn.ReLU()))
    )


class DLRM(nn.Module):
    def __init__(self, fields: tuple[int, ...] = FIELDS) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, WIDTH, mode="sum") for rows in fields)
        for rows, table in zip(fields, self.tables.parameters(), strict=True):
            nn.init.uniform_(table, -(rows**-0.5), rows**-0.5)
        self.bottom = layers(NUMBERS, 32, WIDTH)
        self.top = layers(WIDTH + len(fields) * (len(fields) + 1) // 2, 32).append(nn.Linear(32, 1))

    def forward(self, numbers: torch.Tensor, ids: list[torch.Tensor], clicked: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        features = torch.stack([dense, *(table(own) for table, own in zip(self.tables, ids, strict=True))], 1)
        first, second = torch.triu_indices(features.shape[1], features.shape[1], 1)
        interactions = (features @ features.mT)[:, first, second]
        logits = self.top(torch.cat([dense, interactions], 1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, clicked)


def draw_batch(fields: tuple[int, ...] = FIELDS) -> tuple[torch.Tensor, list[torch.Tensor], torch.Tensor]:
    numbers, ids = torch.randn(256, NUMBERS), [torch.randint(rows, (256, 1)) for rows in fields]
    return numbers, ids, ((numbers[:, 0] > 0) == (ids[-1][:, 0] % 2 == 0)).float()


def main() -> None:
    torch.manual_seed(int(os.environ.get("RANK", 0)))
    # In plain PyTorch, the next two lines have no convert, and torch.optim.Adagrad(model.parameters(), lr=0.05).
    model = congru.torch.convert(DLRM())
    optimizer = congru.torch.Optimizer(model, congru.Adagrad(lr=0.05))
    for step in range(201):
        optimizer.zero_grad()
        loss = model(*draw_batch())
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
