"""Models for plain PyTorch agree with it after `convert`, and export after `to_torch`."""

import copy
import io
import runpy
import types
import unittest
import warnings
from pathlib import Path

import torch
from torch import nn

import congru
import congru.torch

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/dlrm.py")
FIELDS = (500, 40, 7)


class Dien(nn.Module):
    """Zhou et al., 2019: a GRU extracts interests, and one whose updates attention scales follows the target's."""

    def __init__(self):
        super().__init__()
        self.item = nn.Embedding(60, 8, padding_idx=0)
        self.extractor = nn.GRU(8, 8, batch_first=True)
        self.gates, self.candidate = nn.Linear(16, 16), nn.Linear(16, 8)
        self.top = nn.Sequential(nn.Linear(16, 8, bias=False), nn.BatchNorm1d(8), nn.PReLU(), nn.Linear(8, 1))

    def forward(self, history, negatives, target, clicked):
        seen, wanted = self.item(history), self.item(target)
        interests = self.extractor(seen)[0]
        margins = (interests[:, :-1] * (seen[:, 1:] - self.item(negatives))).sum(2)
        attention = (interests @ wanted[..., None]).masked_fill(history[..., None] == 0, -1e4).softmax(1)
        state = torch.zeros_like(wanted)
        for interest, share in zip(interests.unbind(1), attention.unbind(1), strict=True):
            reset, update = self.gates(torch.cat([interest, state], 1)).sigmoid().chunk(2, 1)
            state = state.lerp(self.candidate(torch.cat([interest, reset * state], 1)).tanh(), share * update)
        logits = self.top(torch.cat([state, wanted], 1))[:, 0]
        auxiliary = -nn.functional.logsigmoid(margins).mean()
        return nn.functional.binary_cross_entropy_with_logits(logits, clicked) + auxiliary


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.item, self.seen = nn.Embedding(80, 8), nn.EmbeddingBag(80, 8)
        self.seen.weight = self.item.weight
        self.user, self.tower = nn.Embedding(30, 8), nn.Linear(16, 8)
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, users, seen, items):
        queries = nn.functional.normalize(self.tower(torch.cat([self.user(users), self.seen(seen)], 1)))
        scores = queries @ nn.functional.normalize(self.item(items)).T * self.log_scale.exp()
        return nn.functional.cross_entropy(scores, torch.arange(len(items)))


class Recommenders(unittest.TestCase):
    def compare(self, make, draw):
        for name, options in (("SGD", {"lr": 0.1}), ("Adagrad", {"lr": 0.02, "initial_accumulator_value": 0.01})):
            torch.manual_seed(0)
            plain = make()
            start, ours = copy.deepcopy(plain.state_dict()), congru.torch.convert(copy.deepcopy(plain))
            optimizers = (
                getattr(torch.optim, name)(plain.parameters(), **options),
                congru.torch.Optimizer(ours, getattr(congru, name)(**options)),
            )
            for batch in [draw() for _ in range(20)]:
                for model, optimizer in zip((plain, ours), optimizers, strict=True):
                    optimizer.zero_grad()
                    model(*batch).backward()
                    optimizer.step()
            self.assertTrue(optimizers[1].store.tables)
            torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-5, rtol=1e-5)
            for key, values in plain.state_dict().items():
                self.assertGreater((values - start[key]).abs().max(), 1e-4, key)

    def test_dlrm(self):
        self.compare(lambda: EXAMPLE["DLRM"](FIELDS), lambda: EXAMPLE["draw_batch"](FIELDS))

    def test_dien(self):
        sizes = ((16, 6), (16, 5), (16,))
        self.compare(Dien, lambda: (*(torch.randint(60, size) for size in sizes), torch.rand(16).round()))

    def test_two_towers(self):
        self.compare(
            TwoTowers, lambda: (torch.randint(30, (16,)), torch.randint(80, (16, 4)), torch.randint(80, (16,)))
        )


class Convert(unittest.TestCase):
    def test_it_keeps_the_objects_and_leaves_small_tables(self):
        model = nn.ModuleList([nn.Embedding(9, 2), nn.Embedding(3, 2), nn.EmbeddingBag(9, 2).requires_grad_(False)])
        weight = model[0].weight
        optimizer = congru.torch.Optimizer(congru.torch.convert(model, min_rows=5), congru.SGD())
        self.assertEqual(
            [type(one) for one in model], [congru.torch.Embedding, nn.Embedding, congru.torch.EmbeddingBag]
        )
        self.assertEqual(list(optimizer.store.tables), ["0.weight", "2.weight"])
        self.assertIs(model[0].weight, weight)
        self.assertEqual([one.requires_grad for one in model.parameters()], [True, True, False])

    def test_a_subclass_keeps_its_forward(self):
        class Scaled(nn.Embedding):
            def forward(self, ids):
                return 3 * super().forward(ids)

        model = congru.torch.convert(Scaled.from_pretrained(torch.ones(4, 1), freeze=False))
        optimizer = congru.torch.Optimizer(model, congru.SGD(lr=0.25))
        model(torch.tensor([2])).backward()
        self.assertIsNone(model.weight.rows.held)
        optimizer.step()
        self.assertEqual(model.weight[:, 0].tolist(), [1, 1, 0.25, 1])

    def test_the_servers_draw_what_is_on_the_meta_device(self):
        """The second stands for TorchRec's collection."""
        model = nn.ModuleList([nn.Embedding(5000, 4, padding_idx=1, device="meta"), nn.Module()])
        model[1].embedding_bags = nn.ModuleDict({"a": nn.EmbeddingBag(5000, 4, device="meta")})
        config = types.SimpleNamespace(name="a", init_fn=lambda weight: nn.init.uniform_(weight, -0.1, 0.1))
        model[1].embedding_bag_configs = lambda: [config]
        congru.torch.Optimizer(congru.torch.convert(model), congru.SGD())
        normal, uniform = model.state_dict().values()
        self.assertAlmostEqual(normal.std().item(), 1, delta=0.03)
        self.assertEqual(normal[:3].any(1).tolist(), [True, False, True])
        self.assertAlmostEqual(uniform.abs().max().item(), 0.1, delta=0.001)


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.user = congru.torch.Embedding(None, 4)
        self.seen = congru.torch.EmbeddingBag(None, 4, padding_idx=-1)
        self.shop = congru.torch.Embedding(10, 4)
        self.top = nn.Linear(12, 1)

    def forward(self, user, seen, shop):
        return self.top(torch.cat([self.user(user), self.seen(seen), self.shop(shop)], 1))


class Export(unittest.TestCase):
    def setUp(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        torch.manual_seed(0)
        self.model = Ranker()
        known = torch.cat([torch.randint(-(2**63), 2**63 - 1, (35,)), torch.tensor([-(2**63), 2**63 - 1, 0])])
        optimizer = congru.torch.Optimizer(self.model, congru.SGD(lr=0.01))
        self.model(known, known[:, None], known % 10).sum().backward()
        optimizer.step()
        self.model.eval()
        self.example = known[:3], known[:9].reshape(3, 3), known[:3] % 10
        # Each known id, and its neighbour that has no row.
        ids = torch.cat([known, known ^ 1])
        self.request = ids, torch.stack([ids.flip(0), ids.roll(5), ids.where(ids % 3 == 0, -1)], 1), ids % 10
        self.expected = self.model(*self.request).detach()
        self.shapes = [{0: torch.export.Dim.DYNAMIC}] * 3

    def test_a_copy_and_each_format_answer_for_other_ids(self):
        import onnxruntime  # After torch, which needs a newer C++ library.

        plain = congru.torch.to_torch(self.model)
        exported = torch.export.export(plain, self.example, dynamic_shapes=self.shapes)
        for model in (copy.deepcopy(self.model), plain, exported.module(), torch.jit.script(plain)):
            torch.testing.assert_close(model(*self.request), self.expected)
        onnx = torch.onnx.export(plain, self.example, dynamic_shapes=self.shapes, dynamo=True, verbose=False)
        session = onnxruntime.InferenceSession(onnx.model_proto.SerializeToString())
        given = {place.name: ids.numpy() for place, ids in zip(session.get_inputs(), self.request, strict=True)}
        torch.testing.assert_close(torch.from_numpy(session.run(None, given)[0]), self.expected)

    def test_a_live_table_is_refused(self):
        for export in (
            lambda: torch.jit.trace(self.model, self.example),
            lambda: torch.jit.script(self.model),
            lambda: torch.export.export(self.model.shop, self.example[2:]),
            lambda: torch.export.export(self.model, self.example),
            lambda: torch.onnx.export(self.model, self.example, io.BytesIO(), dynamo=False),
        ):
            with self.assertRaisesRegex(RuntimeError, "to_torch"):
                export()


if __name__ == "__main__":
    unittest.main()
