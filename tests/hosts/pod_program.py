"""A user's PyTorch program, for kubernetes_test.py: pod_program.py FOLDER. It is slow while FOLDER/slow exists."""

import hashlib
import sys
import time
from pathlib import Path

import torch

import congru
import congru.torch

folder = Path(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Sequential(congru.torch.Embedding(None, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
optimizer = congru.torch.Optimizer(model, congru.Adam(lr=0.01))
for _step, _part in optimizer.steps(600, slices=4, folder=folder / "saves", checkpoint_steps=2):
    if (folder / "slow").exists():
        time.sleep(0.2)
        (folder / f"{optimizer.rank}.at-work").touch()
    users = torch.randint(200, (8,))
    (model(users)[:, 0] - users % 2).square().mean().backward()
    optimizer.step()
digest = hashlib.sha256(b"".join(values.numpy().tobytes() for values in model.state_dict().values())).hexdigest()
(folder / f"{optimizer.rank}.result").write_text(digest)
