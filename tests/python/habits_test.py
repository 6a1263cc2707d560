"""Random models under random mixes of PyTorch's habits end with PyTorch's weights.

habits_test.py [CASES] draws more of them.
"""

import copy
import io
import random
import sys
import unittest

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import congru
import congru.torch

CASES = int(sys.argv.pop()) if sys.argv[-1].isdigit() else 150
WIDTH, STEPS = 4, 6


class Model(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.rows = rows = draw.randrange(3, 9)
        padding = draw.choice([None, None, 0])
        self.words = nn.Embedding(rows, WIDTH, padding, max_norm=draw.choice([None, None, None, 1.5]))
        self.bag = nn.EmbeddingBag(rows, WIDTH, mode=draw.choice(["sum", "mean", "max"]), padding_idx=padding)
        self.norm = draw.choice([nn.Identity, nn.LayerNorm, nn.BatchNorm1d])(WIDTH, eps=0.1)
        self.top = nn.Linear(WIDTH, rows)
        self.register_buffer("count", torch.tensor(2**60))
        if self.words.max_norm is None:
            for other in draw.sample([self.bag, self.top], draw.randrange(3)):
                other.weight = self.words.weight

    def forward(self, ids):
        self.count += 1
        # Every row is looked up, so that lazy updates change nothing.
        every = torch.arange(self.rows)
        features = self.words(ids[:, 0]) + self.bag(ids) + (self.words(every) * self.bag(every[:, None]).tanh()).mean(0)
        return nn.functional.cross_entropy(self.top(self.norm(features).tanh()), ids[:, 1])


class Script:
    """Each habit is a method, whose name says where in a step it belongs."""

    def __init__(self, model, optimizer):
        self.model, self.optimizer, self.table = model, optimizer, model.words.weight
        self.average = torch.optim.swa_utils.AveragedModel(model)
        self.saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
        self.seen = []

    def batch(self):
        return torch.randint(self.model.rows, (6, 3))

    def between_init(self):
        self.model.apply(lambda one: nn.init.normal_(one.weight, std=0.5) if isinstance(one, nn.Embedding) else None)

    def between_init_through_data(self):
        self.model.bag.weight.data.uniform_(-1, 1).mul_(0.5)
        nn.init.trunc_normal_(self.table)

    def between_edit_rows(self):
        with torch.no_grad():
            self.table[1] = self.table[2] * 0.5
            self.table.data[torch.tensor([0, 2])] += 0.25

    def between_clamp(self):
        for value in self.model.parameters():
            value.data.clamp_(-0.7, 0.7)

    def between_replace_data(self):
        for value in self.model.parameters():
            value.data = value.data * 0.9

    def between_swap_in_other_weights(self):
        for value in self.model.parameters():
            other, backup = torch.zeros(value.shape), value.data
            value.data, other.data = other.data, value.data
            self.seen.append(other + self.model.bag(self.batch()).sum())
            value.data = backup

    def between_edit_through_numpy(self):
        for value in (self.table, self.model.top.bias):
            value.detach().numpy()[0] = 0.3

    def between_edit_state_dict(self):
        self.model.state_dict()["words.weight"].mul_(0.8)

    def between_freeze(self):
        self.model.requires_grad_(False).top.requires_grad_()

    def between_unfreeze(self):
        for value in self.model.parameters():
            value.requires_grad = True

    def between_switch_mode(self):
        self.model.train(not self.model.training)

    def between_change_settings(self):
        for group in self.optimizer.param_groups:
            group["lr"] *= 0.7
            group["weight_decay"] = 0.05

    def between_save(self):
        file = io.BytesIO()
        torch.save((self.model.state_dict(), self.optimizer.state_dict()), file)
        self.saved = torch.load(io.BytesIO(file.getvalue()))

    def between_load(self):
        self.model.load_state_dict(self.saved[0])
        self.optimizer.load_state_dict(copy.deepcopy(self.saved[1]))

    def between_average(self):
        self.average.update_parameters(self.model)

    def between_use_a_copy(self):
        self.seen.append(copy.deepcopy(self.model).double()(self.batch()).detach())

    def between_change_type_and_back(self):
        self.model.double().float()

    def between_evaluate(self):
        with torch.inference_mode():
            self.seen.append((self.model.words(self.batch()).sum() + self.table.sum()).clone())

    def between_discard_a_batch(self):
        self.model(self.batch()).backward()
        self.model.zero_grad()

    def between_attribute(self):
        if self.table.requires_grad:
            self.seen.append(torch.autograd.grad(self.model(self.batch()), self.table)[0] + 0.5)

    def loss_with_penalty(self):
        return 0.01 * sum(value.square().sum() for value in self.model.parameters())

    def loss_with_tied_output(self):
        return (self.model.bag(self.batch()) @ self.table.T).logsumexp(1).mean() * 0.1

    def loss_with_indexing(self):
        ids = self.batch()[:, 0]
        return (self.table[-ids] * nn.functional.embedding(ids, self.table) + self.table.index_select(0, ids)).mean()

    def loss_with_checkpointing(self):
        return checkpoint(lambda ids: self.model.bag(ids).sin().mean(), self.batch(), use_reentrant=False)

    def after_accumulate(self):
        loss = self.model(self.batch())
        loss.backward(retain_graph=True)
        loss.backward(inputs=[value for value in self.model.parameters() if value.requires_grad])

    def after_clip_norm(self):
        self.seen.append(nn.utils.clip_grad_norm_(self.model.parameters(), 0.2))

    def after_clip_values(self):
        nn.utils.clip_grad_value_(self.model.parameters(), 0.05)

    def after_scale(self):
        for value in self.with_gradient():
            value.grad = value.grad / 2
            value.grad.data.mul_(1.5)

    def after_add_noise(self):
        for value in self.with_gradient():
            value.grad += torch.randn(value.shape) * 0.01

    def after_log(self):
        self.seen.append(torch.cat([value.grad.view(-1) for value in self.with_gradient()]))

    def with_gradient(self):
        return [value for value in self.model.parameters() if value.grad is not None]

    def step(self, habits, with_closure):
        def run(place):
            return [getattr(self, name)() for name in habits if name.startswith(place)]

        def closure():
            self.optimizer.zero_grad()
            (self.model(self.batch()) + sum(run("loss"))).backward()
            run("after")

        run("between")
        self.optimizer.step(closure) if with_closure else (closure(), self.optimizer.step())
        self.optimizer.zero_grad()


HABITS = [name for name in vars(Script) if name.startswith(("between", "loss", "after"))]
# A larger eps keeps rounding from deciding the direction of an update.
RULES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "dampening": 0.2}),
    ("Adam", {"lr": 0.02, "eps": 1e-2, "decoupled_weight_decay": False}),
    ("AdamW", {"lr": 0.02, "eps": 1e-2}),
    ("Adagrad", {"lr": 0.05, "lr_decay": 0.1, "initial_accumulator_value": 0.1}),
    ("Adadelta", {"eps": 1e-3}),
]


def outcome(seed, on_congru):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    model, (name, options) = Model(draw), draw.choice(RULES)
    if model.words.padding_idx is not None:  # Its row takes part in no step of a bag.
        name, options = RULES[0]
    if on_congru:
        optimizer = congru.torch.Optimizer(congru.torch.convert(model), getattr(congru, name)(**options))
    else:
        optimizer = getattr(torch.optim, name)(model.parameters(), **options)
    script, in_loop = Script(model, optimizer), draw.random() < 0.3
    barred = {"between_load"} if in_loop else set()
    barred |= {"between_change_settings"} if model.words.padding_idx is not None else set()
    favourites = draw.sample([name for name in HABITS if name not in barred], 8)
    for step, _ in optimizer.steps(STEPS) if in_loop and on_congru else enumerate(range(STEPS)):
        torch.manual_seed(seed * STEPS + step)
        script.step(draw.sample(favourites, 3), draw.random() < 0.3)
    return favourites, (model.state_dict(), script.average.state_dict(), script.seen)


class Habits(unittest.TestCase):
    def test_random_mixes(self):
        torch.set_num_threads(1)
        for seed in range(CASES):
            habits, expected = outcome(seed, False)
            with self.subTest(seed=seed, habits=habits):
                torch.testing.assert_close(outcome(seed, True)[1], expected, atol=1e-5, rtol=1e-5)


if __name__ == "__main__":
    unittest.main()
