"""congru.torch.restore, and the export of a PyTorch model."""

import copy
import subprocess
import threading
import unittest

import safetensors.torch
import torch
from scripts import CONGRU, ScriptTest
from torch import nn

import congru
import congru.torch


class Towers(nn.Module):
    def __init__(self, items=500):
        super().__init__()
        self.goods = nn.Embedding(items, 6, padding_idx=0)
        self.tags = nn.EmbeddingBag(3000, 6)
        self.users = congru.torch.Embedding(None, 6, max_idle_steps=3)
        self.tower = nn.Sequential(nn.Conv1d(1, 2, 1), nn.Flatten(), nn.BatchNorm1d(12), nn.Dropout(), nn.Linear(12, 6))
        self.out = nn.Linear(6, items)
        self.out.weight = self.goods.weight
        self.register_buffer("counts", torch.tensor([2**62 + 1, -3]))
        self.register_buffer("sums", torch.tensor(1 / 3, dtype=torch.float64))
        self.register_buffer("flags", torch.tensor([True, False, True]))

    def forward(self, ids):
        rows = self.goods(ids[:, 0]) + self.tags(ids) + self.users(ids[:, 1] << 40)
        return self.out(self.tower(rows[:, None]))


class Twice(nn.Module):
    """Its three parts always have the same value."""

    def __init__(self):
        super().__init__()
        self.table, self.bag, self.level = nn.Embedding(9, 1), nn.EmbeddingBag(9, 1), nn.Parameter(torch.zeros(1))
        nn.init.zeros_(self.table.weight), nn.init.zeros_(self.bag.weight)

    def parts(self, ids):
        return torch.cat([self.table(ids)[0], self.level + 0, self.bag(ids[None])[0]])


IDS = torch.randint(500, (8, 3), generator=torch.Generator().manual_seed(0))


class Restore(ScriptTest):
    def trained(self):
        torch.manual_seed(1)
        model = congru.torch.convert(Towers())
        optimizer = self.enterContext(congru.torch.Optimizer(model, congru.Adam(lr=0.1)))

        def train(count):
            model.train()
            for step, _ in optimizer.steps(count, folder=self.folder, checkpoint_steps=2):
                model((IDS + step // 3) % 500).logsumexp(1).mean().backward()
                optimizer.step()
            return model.eval()

        return train

    def assert_same(self, one, other):
        torch.testing.assert_close(dict(one), dict(other), rtol=0, atol=0)

    def test_a_restored_model_answers_as_the_trained_one_and_follows_it(self):
        train = self.trained()
        train(4)
        with torch.device("meta"):
            empty = Towers()
        models = [congru.torch.convert(Towers()), congru.torch.convert(empty), Towers()]
        readers = [congru.torch.restore(model, self.folder) for model in models]
        for count in (9, 10):
            trained = train(count)
            for model, saved in zip(models, readers, strict=True):
                self.assertEqual((saved.refresh(), saved.refresh(), saved.step), (True, False, count))
                self.assertFalse(model.training)
                self.assert_same(model.state_dict(), trained.state_dict())
                for answering in (model, copy.deepcopy(model), congru.torch.to_torch(model)):
                    torch.testing.assert_close(answering(IDS + 2), trained(IDS + 2))
        self.assertRaisesRegex(
            RuntimeError, "read from a save", models[0].users.set_rows, torch.ones(1, 6), torch.ones(1)
        )
        torch.export.export(congru.torch.to_torch(models[0]), (IDS,))

    def test_a_model_that_does_not_fit_is_refused(self):
        trained = self.trained()(1)
        restore = congru.torch.restore
        self.assertRaisesRegex(
            congru.UsageError, r"\(500, 6\) in the save, but .*\(400, 6\)", restore, Towers(400), self.folder
        )
        self.assertRaisesRegex(RuntimeError, "an Optimizer is training", restore, trained, self.folder)
        model = Towers()
        del model.tags
        self.assertRaisesRegex(congru.UsageError, 'the model lacks "tags.weight"', restore, model, self.folder)
        model.more = nn.Linear(1, 1)
        self.assertRaisesRegex(congru.UsageError, 'the save lacks "more.bias"', restore, model, self.folder)
        restore(model, self.folder, strict=False)
        self.assertTrue(torch.equal(model.out.bias, trained.out.bias))

    def test_extra_state_is_refused_and_not_lost(self):
        model = type("Scaled", (nn.Linear,), {"get_extra_state": lambda self: 3})(1, 1)
        self.assertRaisesRegex(TypeError, "Scaled has get_extra_state", congru.torch.Optimizer, model, congru.SGD())

    def test_no_pass_sees_two_steps(self):
        model, served, ids = congru.torch.convert(Twice()), congru.torch.convert(Twice()), torch.tensor([4])
        optimizer = self.enterContext(congru.torch.Optimizer(model, congru.SGD(lr=1)))
        optimizer.save(self.folder)
        saved, answers, stop = congru.torch.restore(served, self.folder), set(), threading.Event()

        def answer():
            while not stop.is_set():
                answers.add(tuple(served.parts(ids).tolist()))

        threads = [threading.Thread(target=answer) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(25):
                (-model.parts(ids).sum()).backward()
                optimizer.step()
                optimizer.save(self.folder)
                self.assertTrue(saved.refresh())
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        self.assertEqual([one for one in answers if len(set(one)) > 1], [])
        self.assertGreater(len(answers), 5)

    def test_an_export_is_the_state_dict_in_each_type(self):
        state = self.trained()(5).state_dict()

        def export(dtype):
            subprocess.run([CONGRU, "export", self.folder, self.folder / "out", "--dtype", dtype], check=True)
            return {name: one.clone() for name, one in safetensors.torch.load_file(self.folder / "out").items()}

        self.assert_same(export("fp32"), state)
        self.assert_same(
            export("bf16"), {name: one.bfloat16() if one.dtype == torch.float32 else one for name, one in state.items()}
        )
        small = export("int8")
        self.assertEqual(small["tags.weight"].dtype, torch.int8)
        for name, one in state.items():
            if (scale := small.get(name + "_scale")) is None:
                self.assertTrue(one.dim() < 2 and torch.equal(small[name], one), name)
            else:
                self.assertTrue(((small[name] * scale - one).abs() <= 0.501 * scale).all(), name)
                torch.testing.assert_close(scale.flatten(), one.flatten(1).abs().amax(1) / 127)


if __name__ == "__main__":
    unittest.main()
