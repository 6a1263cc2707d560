"""A user's script, for tables_only_test.py: tables_only_rank.py ddp|lightning FOLDER.

It trains on two ranks, and compares itself with one process of plain PyTorch.
"""

import sys
import unittest
from pathlib import Path

import torch
from torch import distributed, nn

import congru
import congru.torch

STEPS = 10


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.EmbeddingBag(50, 4), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def batch(step, rank):
    return torch.randint(50, (8, 3), generator=torch.Generator().manual_seed(2 * step + rank))


def loss_of(model, ids):
    return (model(ids)[:, 0] - ids[:, 0] % 2).square().mean()


def own_optimizer(parameters):
    return torch.optim.RMSprop(parameters, lr=0.01, eps=1e-3)


def in_plain_pytorch():
    model = make_model()
    optimizers = own_optimizer(model[1:].parameters()), torch.optim.SGD(model[0].parameters(), lr=0.5)
    for step in range(STEPS):
        model.zero_grad()
        loss_of(model, torch.cat([batch(step, 0), batch(step, 1)])).backward()
        for optimizer in optimizers:
            optimizer.step()
    return model


def with_ddp(model):
    distributed.init_process_group("gloo")
    tables = congru.torch.Optimizer(model, None, tables=congru.SGD(lr=0.5))
    wrapped, own = nn.parallel.DistributedDataParallel(model), own_optimizer(model.parameters())
    for step in range(STEPS):
        loss_of(wrapped, batch(step, distributed.get_rank())).backward()
        with unittest.TestCase().assertRaisesRegex(RuntimeError, "clip="):
            nn.utils.clip_grad_norm_(model.parameters(), 1)
        own.step()
        own.zero_grad()
        tables.step()
    return tables


def with_lightning(model):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def configure_optimizers(self):
            self.tables = congru.torch.Optimizer(self, None, tables=congru.SGD(lr=0.5))
            return own_optimizer(self.parameters())

        def training_step(self, step):
            return loss_of(self.model, batch(step, self.global_rank))

        def on_train_batch_end(self, *_):
            self.tables.step()

    module, quiet = Module(), {"logger": False, "enable_progress_bar": False, "default_root_dir": sys.argv[2]}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
    trainer.fit(module, list(range(STEPS)))
    return module.tables


torch.set_num_threads(1)
ours = congru.torch.convert(make_model())
optimizer = {"ddp": with_ddp, "lightning": with_lightning}[sys.argv[1]](ours)
optimizer.close()
torch.testing.assert_close(ours.state_dict(), in_plain_pytorch().state_dict(), atol=1e-5, rtol=0)
Path(sys.argv[2], f"{optimizer.rank} of {optimizer.workers}.agrees").touch()
distributed.destroy_process_group()
