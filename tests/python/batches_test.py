"""`batches` and `evaluate`, over datasets with a length and an index."""

import copy
import os
import random
import tempfile
import unittest

import torch
from scripts import ScriptTest, cluster

import congru
import congru.torch

COUNTS = """
import congru.torch, torch
class Noisy:
    def __len__(self): return 203
    def __getitem__(self, at): return at, torch.rand(())
torch.manual_seed(0)
model = torch.nn.ModuleList([congru.torch.Embedding(203, 1, bound=0) for _ in range(2)])
optimizer = congru.torch.Optimizer(model, congru.SGD(lr=1))
options = {"slices": 5, "folder": "saves", "checkpoint_steps": 4, "num_workers": int(sys.argv[1]), "drop_last": False}
for epoch in range(2):
    for ids, noise in optimizer.batches(Noisy(), 29, **options):
        if optimizer.store.steps_done() == 10: kill_once("rank"); kill_once("server")
        (-29 * (model[0](ids)[:, 0] + noise * model[1](ids)[:, 0]).mean()).backward()
        optimizer.step()
print(optimizer.evaluate(Noisy(), 16, lambda batch: batch, lambda parts: (
    torch.cat([ids for ids, _ in parts]).tolist() == list(range(203)), sum(noise.sum() for _, noise in parts).item())))
print(model[0].weight.round(decimals=4).unique().tolist(), model[1].weight.sum().item())
"""


class Recorded:
    def __init__(self, count):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, at):
        self.read.append(at)
        return at


def new_optimizer(model=None, seed=1):
    return congru.torch.Optimizer(model or torch.nn.Linear(1, 1), congru.SGD(lr=0.1), seed=seed)


def epoch_of(optimizer, *given, until=None, **options):
    """By step: its examples."""
    steps = {}
    for batch in optimizer.batches(*given, **options):
        if (step := optimizer.store.steps_done()) == until:
            break
        steps.setdefault(step, []).extend(batch.tolist())
        optimizer.step()
    return steps


class Batches(unittest.TestCase):
    def test_an_epoch_has_each_example_once_in_an_order_of_the_seed_and_the_step(self):
        for seed in range(40):
            draw = random.Random(seed).randint
            count, size, slices, drop_last = draw(1, 99), draw(1, 20), draw(1, 9), seed % 4 == 0
            with self.subTest(seed):
                size = min(size, count) if drop_last else size
                steps = epoch_of(new_optimizer(), range(count), size, slices, drop_last=drop_last)
                seen = [at for examples in steps.values() for at in examples]
                self.assertEqual(len(seen), count - count % size if drop_last else count)
                self.assertEqual(len(set(seen)), len(seen))
                self.assertEqual(epoch_of(new_optimizer(), range(count), size, 1, drop_last=drop_last), steps)
        optimizer = new_optimizer()
        orders = [epoch_of(one, range(50), 50).popitem()[1] for one in (optimizer, optimizer, new_optimizer(seed=2))]
        self.assertEqual(len({tuple(order) for order in (*orders, range(50))}), 4)
        self.assertEqual(epoch_of(new_optimizer(), range(5), 3, shuffle=False), {0: [0, 1, 2], 1: [3, 4]})

    def test_the_update_is_pytorchs_for_the_whole_batch(self):
        torch.manual_seed(0)
        data = torch.utils.data.TensorDataset(torch.randn(23, 3), torch.randn(23, 1))
        plain = copy.deepcopy(model := torch.nn.Linear(3, 1))
        ours, theirs = new_optimizer(model), torch.optim.SGD(plain.parameters(), lr=0.1)
        schedulers = [torch.optim.lr_scheduler.ExponentialLR(one, 0.5) for one in (ours, theirs)]
        list(ours.steps(2))
        for _ in range(2):
            for x, y in ours.batches(data, 10, slices=4, shuffle=False, scheduler=schedulers[0]):
                (model(x) - y).square().mean().backward()
                ours.step()
            for x, y in torch.utils.data.DataLoader(data, 10):
                theirs.zero_grad()
                (plain(x) - y).square().mean().backward()
                theirs.step()
                schedulers[1].step()
        torch.testing.assert_close(model.state_dict(), plain.state_dict())

    def test_a_resume_reads_nothing_that_came_before(self):
        folder, data = self.enterContext(tempfile.TemporaryDirectory()), Recorded(100)
        whole = [epoch_of(optimizer, range(100), 10) for optimizer in [new_optimizer()] * 2]
        for until in (17, None):
            optimizer, data.read = new_optimizer(), []
            steps = [epoch_of(optimizer, data, 10, folder=folder, until=until) for _ in range(2)]
        self.assertEqual(steps, [{}, {step: whole[1][step] for step in (17, 18, 19)}])
        self.assertEqual(len(data.read), 30)
        for other, words in (((range(99), 10), "examples is 100 .* but 99"), ((data, 20), "batch_size is 10")):
            self.assertRaisesRegex(congru.StoreError, words, epoch_of, new_optimizer(), *other, folder=folder)

    def test_a_scheduler_resumes_after_epochs_that_were_cut_short(self):
        def rate_after(epochs, folder):
            optimizer = new_optimizer()
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
            for epoch in range(epochs):
                for count, _ in enumerate(optimizer.batches(range(9), 1, folder=folder, scheduler=scheduler)):
                    optimizer.step()
                    if count == 3 and epoch < 2:
                        break
            return optimizer.param_groups[0]["lr"]

        rate_after(3, folder := self.enterContext(tempfile.TemporaryDirectory()))
        self.assertEqual(rate_after(4, folder), rate_after(4, None))
        self.assertAlmostEqual(rate_after(4, None), 0.1 * 0.9**26)

    def test_other_tensors_are_refused_at_a_resume(self):
        folder, data = self.enterContext(tempfile.TemporaryDirectory()), torch.arange(100)
        self.assertEqual(list(epoch_of(new_optimizer(), data, 10, folder=folder, max_steps=3)), [0, 1, 2])
        self.assertEqual(epoch_of(new_optimizer(), data.clone(), 10, folder=folder, max_steps=3), {})
        self.assertRaisesRegex(
            congru.StoreError, "sample of the values", epoch_of, new_optimizer(), data + 1, 10, folder=folder
        )

    def test_workers_load_it(self):
        steps = epoch_of(
            new_optimizer(), range(40), 10, 2, num_workers=2, collate_fn=lambda _: torch.tensor([os.getpid()])
        )
        self.assertEqual(len({pid for pids in steps.values() for pid in pids} - {os.getpid()}), 2)

    def test_wrong_data_is_refused(self):
        for data, words in (
            (iter([1]), "a length and an index"),
            (torch.utils.data.DataLoader([1]), "dataset"),
            ([], "empty"),
        ):
            self.assertRaisesRegex((TypeError, ValueError), words, new_optimizer().batches, data, 1)

    def test_evaluate_leaves_the_model_and_the_generators_as_they_were(self):
        model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(1, 1), torch.nn.BatchNorm1d(1).eval())
        optimizer, state = new_optimizer(model), torch.get_rng_state()
        seen = optimizer.evaluate(range(5), 2, lambda ids: (len(ids), model[0].training, torch.is_grad_enabled()), list)
        self.assertEqual(seen, [(2, False, False), (2, False, False), (1, False, False)])
        self.assertNotEqual(optimizer.once(lambda: torch.rand(())), optimizer.once(lambda: torch.rand(())))
        self.assertEqual([module.training for module in model], [True, True, False])
        self.assertTrue(torch.equal(state, torch.get_rng_state()))

    def test_values_come_back_as_they_were(self):
        values = [
            torch.ones(2, 3).t(),
            torch.tensor(True),
            torch.ones(0, 2),
            torch.arange(9).bfloat16()[::2],
            None,
            1.5,
        ]
        torch.testing.assert_close(new_optimizer().once(lambda: values), values, rtol=0, atol=0)
        self.assertRaisesRegex(TypeError, "picklable", new_optimizer().once, lambda: lambda: 1)
        self.assertRaisesRegex(congru.StoreError, "may have 64", new_optimizer().once, lambda: bytes(65 << 20))


class OnACluster(ScriptTest):
    def test_the_bits_are_the_same_with_workers_and_through_losses(self):
        expected = self.results(COUNTS, "0")
        self.assertEqual({line[:6] for line in expected}, {"(True,", "[2.0] "})
        for words in (("2", "rank"), ("1", "server")):
            self.new_folder()
            self.assertEqual(self.results(COUNTS, *words, on=cluster(3, 2)), expected)
            self.assertTrue((self.folder / "killed").exists())


if __name__ == "__main__":
    unittest.main()
