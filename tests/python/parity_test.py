"""congru.torch computes what plain PyTorch does."""

import copy
import unittest
import warnings

import torch
from torch import nn

import congru
import congru.torch

USERS, ITEMS, WIDTH, BATCH = 11, 23, 6, 8


class Model(nn.Module):
    def __init__(self, tables, **options):
        super().__init__()
        self.user = tables.Embedding(USERS, WIDTH, **options)
        self.seen = tables.EmbeddingBag(ITEMS, WIDTH, mode="mean", **options)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.top = nn.Linear(2 * WIDTH, 1)

    def forward(self, users, items, offsets, labels):
        features = torch.cat([self.gru(self.user(users))[0][:, -1], self.seen(items, offsets)], 1)
        return nn.functional.binary_cross_entropy_with_logits(self.top(features)[:, 0], labels)


def batch(step, device=None):
    generator = torch.Generator("cpu").manual_seed(step)
    parts = (
        torch.randint(USERS, (BATCH, 2), generator=generator, device="cpu"),
        torch.randint(ITEMS, (20,), generator=generator, device="cpu"),
        torch.tensor([0, 3, 3, 4, 9, 12, 17, 19], device="cpu"),
        torch.rand(BATCH, generator=generator, device="cpu").round(),
    )
    return [torch.as_tensor(part, device=device) for part in parts]


class RowByRow:
    """A lazy update, by torch's own optimizer: only rows that were looked up have a gradient."""

    def __init__(self, table, make):
        self.table = table
        self.rows = [nn.Parameter(row) for row in table.weight.detach()]
        self.optimizer = make(self.rows)

    def step(self, ids, steps_done):
        for place, row in enumerate(self.rows):
            row.grad = self.table.weight.grad[place] if place in ids else None
        for state in self.optimizer.state.values():
            if "step" in state:
                state["step"].fill_(steps_done)
        self.optimizer.step()


class RowWiseAdagrad(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for row in (one for one in self.param_groups[0]["params"] if one.grad is not None):
            self.state[row]["sum"] = self.state[row].get("sum", 0) + row.grad.square().mean()
            row -= self.defaults["lr"] * row.grad / (self.state[row]["sum"].sqrt() + 1e-10)


def pair(make, *arguments, **options):
    """A plain model, and one of Congru's that starts the same."""
    torch.manual_seed(0)
    plain, ours = make(nn), make(congru.torch)
    ours.load_state_dict(plain.state_dict())
    return plain, ours, congru.torch.Optimizer(ours, *arguments, **options)


class Parity(unittest.TestCase):
    def assert_same(self, ours, plain):
        states = ({name: values.cpu() for name, values in one.state_dict().items()} for one in (ours, plain))
        torch.testing.assert_close(*states, atol=1e-4, rtol=0)

    def compare_rule(self, rule, make, table_rule=None, make_for_tables=None, clip=None):
        plain, ours, optimizer = pair(Model, rule, table_rule, clip=clip)
        start = copy.deepcopy(plain.state_dict())
        dense = make([*plain.gru.parameters(), *plain.top.parameters()])
        tables = [RowByRow(table, make_for_tables or make) for table in (plain.user, plain.seen)]
        # Adam's correction goes by the store's steps, so every row needs its state from the start.
        for table in tables:
            if isinstance(table.optimizer, torch.optim.AdamW):
                for row in table.rows:
                    zeros = {name: torch.zeros(WIDTH) for name in ("exp_avg", "exp_avg_sq")}
                    table.optimizer.state[row] = {"step": torch.tensor(0.0), **zeros}
        for step in range(20):
            data = batch(step)
            plain.zero_grad()
            plain(*data).backward()
            if clip:
                nn.utils.clip_grad_norm_(plain.parameters(), clip)
            dense.step()
            for table, ids in zip(tables, data, strict=False):
                table.step(ids, step)
            ours(*data).backward()
            optimizer.step()
        self.assert_same(ours, plain)
        for name, values in plain.state_dict().items():
            self.assertGreater((values - start[name]).abs().max(), 5e-4, name)

    def test_each_rule(self):
        for name, options in [
            ("SGD", dict(lr=0.3)),
            ("SGD", dict(lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01)),
            ("SGD", dict(lr=0.1, momentum=0.5, maximize=True)),
            ("AdamW", dict(lr=0.01, weight_decay=0)),
            ("AdamW", dict(lr=0.01, betas=(0.8, 0.9), eps=1e-4, weight_decay=0.1)),
            ("Adagrad", dict(lr=0.05)),
            ("Adagrad", dict(lr=0.1, lr_decay=0.1, weight_decay=0.01, initial_accumulator_value=0.1, eps=1e-3)),
            ("Adadelta", dict(lr=1.0)),
            ("Adadelta", dict(lr=0.5, rho=0.8, eps=1e-4, weight_decay=0.01)),
        ]:
            with self.subTest(name, **options):
                theirs = getattr(torch.optim, name)
                self.compare_rule(getattr(congru, name)(**options), lambda values, t=theirs, o=options: t(values, **o))

    def test_tables_have_their_own_rule_and_count_in_the_clipped_norm(self):
        self.compare_rule(
            congru.SGD(lr=0.5, momentum=0.5, dampening=0.3),
            lambda values: torch.optim.SGD(values, lr=0.5, momentum=0.5, dampening=0.3),
            congru.RowWiseAdagrad(lr=0.05),
            lambda rows: RowWiseAdagrad(rows, 0.05),
            clip=0.1,
        )

    def compare_under_sgd(self, make, loss_of):
        plain, ours, optimizer = pair(make, congru.SGD(lr=0.1))
        theirs = torch.optim.SGD(plain.parameters(), lr=0.1)
        for step in range(5):
            for model, its_optimizer in ((plain, theirs), (ours, optimizer)):
                torch.manual_seed(step)
                its_optimizer.zero_grad()
                loss_of(model).backward()
                its_optimizer.step()
        self.assert_same(ours, plain)

    def test_bags_of_every_form(self):
        ids, offsets = torch.tensor([1, 0, 2, 2, 4, 0, 0, 3]), torch.tensor([0, 0, 4, 5, 7])
        for mode in ("sum", "mean", "max"):
            for options, inputs in [
                ({}, (ids, offsets)),
                ({}, (ids.reshape(2, 4).int(),)),
                ({"padding_idx": 0}, (ids, offsets)),
                ({"include_last_offset": True}, (ids, torch.tensor([0, 3, 8]))),
            ]:
                with self.subTest(mode=mode, **options):
                    self.compare_under_sgd(
                        lambda tables, m=mode, o=options: tables.EmbeddingBag(5, 3, mode=m, **o),
                        lambda bag, i=inputs: (bag(*i) - 1).square().mean(),
                    )

    def test_weights_of_samples_learn(self):
        def make(tables):
            model = nn.ModuleDict({"bag": tables.EmbeddingBag(5, 3, mode="sum")})
            model.weights = nn.Parameter(torch.rand(4))
            return model

        ids, offsets = torch.tensor([1, 4, 1, 2]), torch.tensor([0, 3])
        self.compare_under_sgd(make, lambda model: model["bag"](ids, offsets, model.weights).square().mean())

    def test_shared_frozen_and_unused_parameters_buffers_and_a_table_used_twice(self):
        def make(tables):
            model = nn.ModuleDict(
                {
                    "table": tables.Embedding(9, 4, padding_idx=-1),
                    "fixed": tables.Embedding.from_pretrained(torch.eye(4)),
                    "norm": nn.BatchNorm1d(4),
                    **{name: nn.Linear(4, 4) for name in ("first", "second", "frozen", "unused")},
                }
            )
            model["second"].weight = model["first"].weight
            model["frozen"].requires_grad_(False)
            return model

        def loss_of(model):
            rows = model["table"](torch.randint(9, (6,))) * model["table"](torch.randint(9, (6,)))
            values = model["norm"](rows + model["fixed"](torch.randint(4, (6,))))
            return model["frozen"](model["second"](model["first"](values).tanh())).square().mean()

        self.compare_under_sgd(make, loss_of)

    def test_weighted_slices_and_a_scheduler(self):
        plain, ours, optimizer = pair(Model, congru.SGD(lr=0.5))
        theirs = torch.optim.SGD(plain.parameters(), lr=0.5)
        scheduler = torch.optim.lr_scheduler.StepLR(theirs, 2, 0.5)
        for step in range(6):
            theirs.zero_grad()
            (0.25 * plain(*batch(2 * step)) + 0.75 * plain(*batch(2 * step + 1))).backward()
            theirs.step()
            scheduler.step()
        for step, part in optimizer.steps(6, slices=2, scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)):
            ours(*batch(2 * step + part)).backward()
            optimizer.step(weight=1 + 2 * part)
        self.assert_same(ours, plain)

    def test_training_goes_on_from_a_loaded_state_dict(self):
        for tied, assign in ((True, False), (False, True)):
            model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
            model[1].weight = model[0 if tied else 1].weight
            optimizer = congru.torch.Optimizer(model, congru.SGD(lr=0.5))
            model.load_state_dict({name: torch.full((1, 1), 3.0) for name in model.state_dict()}, assign=assign)
            model[1].weight.sum().backward()
            optimizer.step()
            self.assertEqual(model[1].weight.item(), 2.5)

    def test_loader_processes_do_not_disturb_the_store(self):
        plain, ours, optimizer = pair(Model, congru.SGD(lr=0.5))
        theirs = torch.optim.SGD(plain.parameters(), lr=0.5)
        with warnings.catch_warnings(action="ignore"):
            for data in torch.utils.data.DataLoader([batch(step, "cpu") for step in range(4)], None, num_workers=2):
                for model, its_optimizer in ((plain, theirs), (ours, optimizer)):
                    its_optimizer.zero_grad()
                    model(*map(torch.as_tensor, data)).backward()
                    its_optimizer.step()
        self.assert_same(ours, plain)


if __name__ == "__main__":
    unittest.main()
