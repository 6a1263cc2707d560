"""A user's script, for cluster_test.py: rank.py FOLDER [FAULT]. It writes a digest of its final weights.

Its model is on the device that RANK_DEVICE names.
"""

import hashlib
import os
import random
import signal
import sys
from pathlib import Path
from unittest import mock

import torch
from torch import nn

import congru
import congru.torch

folder, fault = Path(sys.argv[1]), "".join(sys.argv[2:])


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.user = congru.torch.Embedding(None, 8, min_count=2, max_rows=40, max_idle_steps=6)
        self.seen = congru.torch.EmbeddingBag(5000, 8)
        self.gru = nn.GRU(8, 8, batch_first=True)
        outputs = 2 if fault == "differ" and os.environ["CONGRU_RANK"] == "1" else 1
        self.wide = nn.Linear(16, 2048)  # Large enough to be sent ahead.
        self.top = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, outputs))

    def forward(self, users, seen):
        features = torch.cat([self.gru(self.user(users))[0][:, -1], self.seen(seen)], 1)
        return self.top(features)[:, 0] + self.wide(features).mean(1)


def kill_once():
    """Kills this rank, or a server of its own job: the launcher is the parent of both."""
    if (folder / "killed").exists():
        return
    (folder / "killed").touch()
    if fault == "rank":
        os.kill(os.getpid(), signal.SIGKILL)
    siblings = " ".join(task.read_text() for task in Path(f"/proc/{os.getppid()}/task").glob("*/children")).split()
    server = next(pid for pid in siblings if b"server" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"))
    os.kill(int(server), signal.SIGKILL)


if os.environ.get("RANK_DEVICE") == "standin":
    import stand_in  # noqa: F401
torch.manual_seed(0)
torch.set_num_threads(1)
torch.set_default_device(os.environ.get("RANK_DEVICE", "cpu"))
model = Model()
model.gru.requires_grad_(False)
optimizer = congru.torch.Optimizer(model, congru.Adam(lr=0.01), tables=congru.RowWiseAdagrad(lr=0.1), clip=1.0)
nn.init.normal_(model.user.weight, std=0.5)
sent_ahead = optimizer.store.send_ahead = mock.Mock(wraps=optimizer.store.send_ahead)
scheduler = torch.optim.lr_scheduler.ChainedScheduler([torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)])


def slices():
    """The failures come before the first checkpoint that has the edit between the two loops."""
    for count in (10, 20):
        yield from optimizer.steps(count, slices=4, folder=folder / "saves", checkpoint_steps=5, scheduler=scheduler)
        if count == 10:
            model.wide.bias.data.add_(0.1)


for step, part in slices():
    if (step, part) == (12, 1) and fault in ("rank", "server"):
        kill_once()
    if (step, part) == (3, 1) and fault == "raise":
        raise KeyError("no such column")
    model.top[2].weight.data.mul_(0.99)
    if (step, part) == (1, 2):
        model.gru.bias_hh_l0.data.add_(0.5)
    if step % 4 == 1:
        model.seen.weight.data.mul_(0.9)
    model.gru.requires_grad_(3 <= step < 11)
    users = ((200 + random.random()) ** torch.rand(8, 3)).long() * 0x5851F42D4C957F2D
    labels = (users[:, 0] > 0).float()
    nn.functional.binary_cross_entropy_with_logits(model(users, torch.randint(5000, (8, 4))), labels).backward()
    assert sent_ahead.called == (optimizer.workers > 1 and users.is_cpu)
    optimizer.step(weight=(1 + part) / 20 if step > 14 else None)
digest = hashlib.sha256(b"".join(values.cpu().numpy().tobytes() for values in model.state_dict().values())).hexdigest()
(folder / f"{optimizer.rank}.result").write_text(f"{digest} {len(model.user)} {scheduler.get_last_lr()}")
