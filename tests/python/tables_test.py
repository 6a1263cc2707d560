"""Tables for any id, and what congru.torch says of bad input."""

import copy
import tempfile
import unittest

import torch
from torch import nn

import congru
import congru.torch

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class AnyId(unittest.TestCase):
    def make(self, **options):
        self.table = congru.torch.Embedding(None, 4, **options)
        self.optimizer = congru.torch.Optimizer(self.table, congru.Adagrad(lr=0.5))

    def train(self, *ids):
        rows = self.table(torch.tensor(ids))
        rows.sum().backward()
        self.optimizer.step()
        return rows.detach()

    def ids(self):
        return self.table.state_dict()["ids"].tolist()

    def test_a_row_starts_by_its_id_alone(self):
        self.make()
        first = self.train(HIGHEST, -1, 0, LOWEST, 2**32)
        self.assertEqual(self.ids(), [LOWEST, -1, 0, 2**32, HIGHEST])
        self.assertEqual(len(first.unique(dim=0)), 5)
        torch.testing.assert_close(self.table(torch.tensor([-1])).detach(), first[1:2] - 0.5)
        self.make()
        self.train(7, 8)
        self.assertTrue(torch.equal(self.train(2**32, HIGHEST), first[[4, 0]]))

    def test_admission_counts_slices(self):
        self.make(min_count=3)
        self.assertFalse(self.train(5, 5, 5, 6).any())
        self.train(5)
        self.assertEqual(len(self.table), 0)
        self.train(5, 6)
        self.assertEqual(self.ids(), [5])
        self.assertEqual(self.train(5, 6).any(1).tolist(), [True, False])

    def test_the_cap_drops_the_oldest_and_they_start_afresh(self):
        self.make(max_rows=3)
        first = self.train(1)
        for next_id in (2, 3, 2, 4):
            self.train(next_id)
        self.assertEqual(self.ids(), [2, 3, 4])
        self.assertTrue(torch.equal(self.train(1), first))
        self.assertEqual(self.ids(), [1, 2, 4])

    def test_idle_rows_are_dropped(self):
        self.make(max_idle_steps=2)
        self.train(1, 2)
        self.train(2)
        self.assertEqual(self.ids(), [1, 2])
        self.train(2)
        self.train(2)
        self.assertEqual(self.ids(), [2])

    def test_idleness_is_in_steps_with_staleness_too(self):
        table = congru.torch.Embedding(None, 4, max_idle_steps=3)
        optimizer = congru.torch.Optimizer(table, congru.SGD(), staleness=1)
        for step, part in optimizer.steps(2, slices=8):
            table(torch.tensor([8 * step + part])).sum().backward()
            optimizer.step()
        self.assertEqual(len(table), 16)

    def test_evaluation_makes_no_rows(self):
        self.make()
        self.train(1)
        with torch.no_grad():
            self.assertEqual(self.table(torch.tensor([1, 2])).any(1).tolist(), [True, False])
        self.assertFalse(self.table.eval()(torch.tensor([3])).any())
        self.optimizer.step()
        self.assertEqual(self.ids(), [1])

    def test_a_state_dict_and_a_copy_have_the_rows(self):
        self.make()
        self.train(9, -4)
        state, twin = self.table.state_dict(), copy.deepcopy(self.table).eval()
        self.assertEqual(twin(torch.tensor([-4, 9, 0])).tolist(), [*state["weight"].tolist(), [0] * 4])
        self.make()
        self.train(1)
        self.table.load_state_dict(state)
        torch.testing.assert_close(self.table.state_dict(), state, atol=0, rtol=0)

    def test_the_default_type_does_not_reach_the_store(self):
        torch.set_default_dtype(torch.float64)
        self.addCleanup(torch.set_default_dtype, torch.float32)
        self.make()
        rows = self.train(1)
        torch.testing.assert_close(copy.deepcopy(self.table)(torch.tensor([1])), rows - 0.5)

    def test_a_save_has_the_ages_the_counts_and_the_optimizers_state(self):
        def go_on():
            for ids in ((3, 5), (4, 5), (2, 4)):
                self.train(*ids)
            return self.table.state_dict()

        with tempfile.TemporaryDirectory() as folder:
            self.make(min_count=2, max_rows=4)
            for ids in ((1, 2), (1, 2), (2, 3), (2, 6), (6, 2)):
                self.train(*ids)
            self.optimizer.save(folder)
            expected = go_on()
            self.assertEqual(self.ids(), [2, 3, 4, 5])
            self.make(min_count=2, max_rows=4)
            self.optimizer.load(folder)
            torch.testing.assert_close(go_on(), expected, atol=0, rtol=0)


class BadInput(unittest.TestCase):
    def setUp(self):
        self.model = nn.ModuleDict({"films": congru.torch.EmbeddingBag(10, 2), "top": nn.Linear(2, 1)})
        self.optimizer = congru.torch.Optimizer(self.model, congru.SGD(lr=0.1))

    def test_ids_and_offsets(self):
        for ids, offsets, error, words in [
            ([3, 10], [0], IndexError, "10"),
            ([-1], [0], IndexError, "-1"),
            ([1.0], [0], TypeError, "int64"),
            ([1, 2, 3], [0, 2, 1], ValueError, "offsets"),
            ([1, 2, 3], [0, 4], ValueError, "offsets"),
            ([1, 2, 3], [1, 2], ValueError, "offsets"),
        ]:
            with self.subTest(ids=ids, offsets=offsets), self.assertRaisesRegex(error, words) as caught:
                self.model["films"](torch.tensor(ids), torch.tensor(offsets))
            self.assertIn("films.weight", str(caught.exception))

    def test_a_gradient_that_is_not_finite_changes_nothing(self):
        before = copy.deepcopy(self.model.state_dict())
        (self.model["films"](torch.tensor([[1]])).sum() * torch.nan).backward()
        with self.assertRaisesRegex(congru.StoreError, "films.weight"):
            self.optimizer.step()
        self.optimizer.zero_grad()
        (self.model["top"].bias.sum() * torch.inf + self.model["films"](torch.tensor([[1]])).sum()).backward()
        with self.assertRaisesRegex(congru.StoreError, "top.bias"):
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.optimizer.step()
        torch.testing.assert_close(copy.deepcopy(self.model.state_dict()), before, atol=0, rtol=0)

    def test_a_gradient_scaler(self):
        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(self.model["top"].bias.sum()).backward()
        with self.assertRaisesRegex(TypeError, "GradScaler"):
            scaler.step(self.optimizer)

    def test_what_the_store_cannot_train(self):
        with self.assertRaisesRegex(TypeError, '"weight" is torch.float64'):
            congru.torch.Optimizer(nn.Linear(2, 2).double(), congru.SGD())
        with self.assertRaisesRegex(ValueError, "amsgrad"):
            congru.torch.Optimizer(nn.Linear(2, 2), congru.Adam(amsgrad=True))


if __name__ == "__main__":
    unittest.main()
