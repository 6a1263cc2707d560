"""The Optimizer's groups, state, seeds, buffers and saves."""

import copy
import random
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

import numpy
import torch
from torch import nn

import congru
import congru.torch

FORMATS = Path(__file__).parents[1] / "formats"
IDS = torch.arange(4)


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))


def train(model, optimizer, steps, scheduler=None):
    for _ in range(steps):
        optimizer.zero_grad()
        model(IDS).square().mean().backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.plain, self.ours = make_model(), congru.torch.convert(make_model())

    def assert_same(self):
        torch.testing.assert_close(self.ours.state_dict(), self.plain.state_dict(), atol=1e-5, rtol=0)


class Groups(Case):
    def test_each_pattern_is_a_group_with_its_own_schedule(self):
        plain, rules = self.plain, {"*.bias": congru.AdamW(weight_decay=0), "1.*": congru.AdamW(weight_decay=0.5)}
        groups = [[plain[3].weight], [plain[0].weight], [plain[1].bias, plain[3].bias], [plain[1].weight]]
        decays = zip(groups, (0.01, 0.2, 0, 0.5), strict=True)
        theirs = torch.optim.AdamW([{"params": group, "weight_decay": decay} for group, decay in decays])
        ours = congru.torch.Optimizer(self.ours, congru.AdamW(), congru.AdamW(weight_decay=0.2), rules=rules)
        for model, optimizer in ((plain, theirs), (self.ours, ours)):
            train(model, optimizer, 9, torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.02, 0.05, 0.01], 10))
        self.assert_same()

    def test_what_cannot_be_meant_is_refused(self):
        with self.assertRaisesRegex(ValueError, "baas"):
            congru.torch.Optimizer(self.ours, congru.SGD(), rules={"*.baas": congru.SGD()})
        with self.assertRaisesRegex(ValueError, "AdamW.*decoupled_weight_decay"):
            congru.torch.Optimizer(self.ours, congru.Adam(weight_decay=0.1))
        optimizer = congru.torch.Optimizer(self.ours, congru.SGD())
        with self.assertRaisesRegex(RuntimeError, "state_dict"):
            optimizer.state.clear()
        self.plain[3].bias.data = self.plain[1].bias.data
        with self.assertRaisesRegex(ValueError, "same memory"):
            congru.torch.Optimizer(self.plain, congru.SGD())
        optimizer.param_groups[0]["momentum"] = 0.9
        with self.assertRaisesRegex(congru.StoreError, "momentum above 0"):
            optimizer.step()

    def test_zero_gradients_that_are_kept_take_part(self):
        theirs, ours = (
            torch.optim.SGD(self.plain.parameters(), 0.1, 0.9),
            congru.torch.Optimizer(self.ours, congru.SGD(0.1, 0.9)),
        )
        for model, optimizer in ((self.plain, theirs), (self.ours, ours)):
            for layers in (4, 2, 2):
                optimizer.zero_grad(set_to_none=False)
                model[:layers](IDS).sum().backward()
                optimizer.step()
        self.assert_same()

    def test_added_groups_begin_their_own_count_of_steps(self):
        for model in (self.plain, self.ours):
            model[1].requires_grad_(False)
            first = [model[0].weight, *model[3].parameters()]
            ours = model is self.ours
            optimizer = congru.torch.Optimizer(model, congru.Adam(0)) if ours else torch.optim.Adam(first, 0)
            for group in optimizer.param_groups:
                group["lr"] = 0.01
            train(model, optimizer, 5)
            optimizer.add_param_group({"params": model[1].requires_grad_().parameters(), "lr": 0.03})
            train(model, optimizer, 2)
            torch.manual_seed(1)
            optimizer.add_param_group({"params": model.append(nn.Linear(1, 2))[4].parameters(), "lr": 0.02})
            train(model, optimizer, 3)
        self.assert_same()

    def test_the_state_moves_from_torch_and_back(self):
        first, ours = (
            torch.optim.Adam(self.plain.parameters(), 0.01),
            congru.torch.Optimizer(self.ours, congru.Adam(0.5)),
        )
        train(self.plain, first, 3)
        self.ours.load_state_dict(self.plain.state_dict())
        ours.load_state_dict(first.state_dict())
        train(self.ours, ours, 3)
        train(self.plain, first, 3)
        self.assert_same()
        torch.testing.assert_close(ours.state_dict()["state"], first.state_dict()["state"])


class AnyId(Case):
    def setUp(self):
        self.table = congru.torch.Embedding(None, 2, max_idle_steps=2, bound=0)
        self.optimizer = congru.torch.Optimizer(self.table, congru.RowWiseAdagrad(lr=1))

    def moves(self, *ids):
        before = self.table(torch.tensor(ids))
        before.sum().backward()
        self.optimizer.step()
        return (before - self.table(torch.tensor(ids)))[0, 0].item()

    def test_its_state_lasts_through_state_dicts_and_eval_learns(self):
        self.assertAlmostEqual(self.moves(5), 1)
        saved = self.optimizer.state_dict()
        self.table.eval().load_state_dict(self.table.state_dict())
        self.assertAlmostEqual(self.moves(5), 2**-0.5, 6)
        self.optimizer.load_state_dict(saved)
        self.assertAlmostEqual(self.moves(5), 2**-0.5, 6)

    def test_its_rows_do_not_age_while_it_is_frozen(self):
        self.moves(5, 6)
        for _ in range(9):
            self.optimizer.step()
        self.moves(5)
        self.assertEqual(len(self.table), 2)
        for _ in range(2):
            self.moves(5)
        self.assertEqual(len(self.table), 1)


class Loops(Case):
    def test_edits_last_where_every_slice_makes_them(self):
        theirs, ours = torch.optim.SGD(self.plain.parameters(), 0.1), congru.torch.Optimizer(self.ours, congru.SGD(0.1))
        for model, optimizer, loop in ((self.plain, theirs, range(4)), (self.ours, ours, ours.steps(4, slices=3))):
            model[3].requires_grad_(False)
            for _ in loop:
                for value in model.parameters():
                    value.data.mul_(0.9)
                train(model, optimizer, 1)
        self.assert_same()

    def test_slices_may_edit_different_rows(self):
        table = congru.torch.convert(nn.Embedding.from_pretrained(torch.full((3, 1), 2.0), max_norm=0.5))
        optimizer = congru.torch.Optimizer(table, congru.SGD())
        for _, part in optimizer.steps(1, slices=2):
            table(IDS[part])
            optimizer.step()
        torch.testing.assert_close(table.weight[:, 0], torch.tensor([0.5, 0.5, 2]))

    def test_what_only_one_rank_would_know_is_refused(self):
        for options in ({"slices": 2}, {"folder": self.folder}):
            optimizer = congru.torch.Optimizer(self.ours, congru.SGD())
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
            for habit, words in (
                (self.ours[1].bias.data.neg_, "1.bias.* top of the loop"),
                (scheduler.step, "scheduler="),
            ):
                with self.assertRaisesRegex(RuntimeError, words):
                    for _ in optimizer.steps(9, **options):
                        train(self.ours, optimizer, 1)
                        habit()

    def test_the_model_is_at_one_step_whenever_it_is_read(self):
        model = nn.ModuleList([congru.torch.Embedding(1, 1, bound=0), nn.Linear(1, 1)])
        nn.init.zeros_(model[1].bias)
        optimizer = congru.torch.Optimizer(model, congru.SGD(lr=1))
        for step, part in optimizer.steps(9, slices=2):
            (model[0](IDS[:1]) + model[1].bias).backward()
            optimizer.step()
            if (step, part) == (3, 1):
                break
            twin = copy.deepcopy(model)
            self.assertEqual((twin[0].weight.item(), twin[1].bias.item()), (-step - part,) * 2)
        self.assertEqual(model[1].bias.item(), -4)
        optimizer.close()
        self.assertEqual(model[0].weight.item(), -4)

    def draws(self, seed, count, folder=None):
        torch.manual_seed(seed)
        random.seed(0)
        table = congru.torch.Embedding(None, 1)
        loop = congru.torch.Optimizer(table, congru.SGD()).steps(count, folder=folder)
        found = [(table(IDS[:1]).item(), torch.rand(1).item(), random.random(), numpy.random.rand()) for _ in loop]
        self.assertEqual(random.random(), random.Random(0).random())
        return found

    def test_seeds_follow_torch_and_a_resumed_run_keeps_its_own(self):
        unbroken = self.draws(10, 4)
        self.assertFalse({one for own in unbroken for one in own} & {one for own in self.draws(20, 4) for one in own})
        self.assertEqual(self.draws(10, 2, self.folder) + self.draws(1 << 60, 4, self.folder), unbroken)

    def test_buffers_are_exact(self):
        model = nn.Linear(1, 1)
        series = {
            "whole": torch.tensor([2**40 + 5, 11, 2**63 - 1, -(2**63), -3]),
            "narrow": torch.tensor([2**31 - 1, 11, -(2**31), 2**24 + 1, 7], dtype=torch.int32),
            "precise": torch.tensor([0.1, 1e300, -1e-300, 2.0, 1 / 3], dtype=torch.float64),
            "single": torch.tensor([1e12, 11, torch.inf, 1, 1e-9]),
            "flag": torch.tensor([True, False, False, True, True]),
        }
        for name, values in series.items():
            model.register_buffer(name, torch.zeros_like(values[0]))
        optimizer = congru.torch.Optimizer(model, congru.SGD())
        for step in range(5):
            for _ in optimizer.steps(step + 1, slices=2):
                for name, values in series.items():
                    setattr(model, name, values[step].clone())
                optimizer.step()
            self.assertEqual([one.item() for one in model.buffers()], [one[step].item() for one in series.values()])


class Loading(Case):
    def test_a_changed_model_loads_what_fits(self):
        optimizer = congru.torch.Optimizer(self.ours, congru.Adam())
        train(self.ours, optimizer, 2)
        optimizer.save(self.folder)
        # The table is dense now, and the frozen layer a table of the store.
        self.plain[1].requires_grad_(False)
        congru.torch.Optimizer(torch.compile(self.plain), congru.Adam()).load(self.folder)
        self.assert_same()
        changed = nn.Sequential(congru.torch.Embedding(4, 3), nn.Linear(3, 5, bias=False), nn.PReLU())
        changed[1].requires_grad_(False)
        kept = changed[1].weight.clone()
        optimizer = congru.torch.Optimizer(changed, congru.Adagrad())
        with self.assertRaisesRegex(congru.StoreError, "strict=False"):
            optimizer.load(self.folder)
        result = optimizer.load(self.folder, strict=False)
        self.assertEqual(result.missing_keys, ["1.weight", "2.weight"])
        self.assertEqual(result.unexpected_keys, ["1.bias", "1.weight", "3.bias", "3.weight"])
        self.assertTrue(torch.equal(changed[0].weight, self.ours[0].weight) and torch.equal(changed[1].weight, kept))
        self.assertEqual(optimizer.state_dict()["state"], {})


def stored_run(folder, steps):
    """What wrote each formats/*/torch: `optimizer_test.py write FOLDER`, under that release."""
    torch.manual_seed(5)
    tables = {"words": congru.torch.Embedding(4, 2, padding_idx=0), "users": congru.torch.Embedding(None, 2)}
    model = nn.ModuleDict({**tables, "norm": nn.BatchNorm1d(2), "top": nn.Linear(2, 2).requires_grad_(False)})
    optimizer = congru.torch.Optimizer(torch.compile(model), congru.Adam(0.1))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in optimizer.steps(steps, folder=folder, scheduler=scheduler):
        rows = model["words"](IDS) * model["users"](IDS << 40)
        (model["top"](model["norm"](rows)) - torch.rand(4, 2)).square().mean().backward()
        optimizer.step()
    return model


class Formats(Case):
    def test_a_run_resumes_and_a_pickle_answers(self):
        for number in ("2", "3"):
            with self.subTest(number):
                folder = shutil.copytree(FORMATS / number / "torch", self.folder / number)
                pickled, stored = torch.load(folder / "model.pt", weights_only=False), stored_run(folder, 3)
                torch.testing.assert_close(stored.state_dict(), pickled.state_dict(), atol=0, rtol=0)
                self.assertTrue(torch.equal(pickled["users"](IDS << 40), stored["users"](IDS << 40)))
                served = nn.ModuleDict({"words": congru.torch.Embedding(4, 2, padding_idx=0)})
                congru.torch.restore(served, folder, strict=False)
                self.assertTrue(torch.equal(served["words"](torch.arange(4)), pickled["words"](torch.arange(4))))
                torch.testing.assert_close(stored_run(folder, 5).state_dict(), torch.load(folder / "unbroken.pt"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        torch.save(stored_run(sys.argv[2], 3), f"{sys.argv[2]}/model.pt")
        torch.save(copy.deepcopy(stored_run(None, 5).state_dict()), f"{sys.argv[2]}/unbroken.pt")
    else:
        unittest.main()
