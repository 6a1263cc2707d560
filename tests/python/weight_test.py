"""A table's weight is a parameter: each use gives what it gives on an ordinary one, or raises."""

import copy
import io
import resource
import unittest
import warnings
from unittest import mock

import torch
from torch import nn

import congru
import congru.torch

START = torch.tensor([[0.9, 0.2, 0.1], [0.2, 0.8, 0.3], [0.1, 0.3, 0.7]])
ARGUMENTS = [
    lambda: (),
    lambda: (0,),
    lambda: (0.5,),
    lambda: (START.flip(0),),
    lambda: (1, 0),
    lambda: (START > 0.25, 0.4),
    lambda: (START.flip(0), START.flip(1)),
    lambda: (0, torch.tensor([2, 0])),
    lambda: (0, torch.tensor([2, 0, 1]), START.flip(1)),
    lambda: (torch.float64,),
    lambda: ((9,),),
]
# They give addresses, memory that is not set, or objects that cannot be compared.
NOT_COMPARED = {
    *("data_ptr", "const_data_ptr", "new", "new_empty", "new_empty_strided", "storage", "untyped_storage"),
    *("storage_type", "register_hook", "register_post_accumulate_grad_hook", "is_set_to"),
}
# They would change the table's shape, or its memory.
REFUSED = {
    *("as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "t_", "transpose_", "unsqueeze_", "share_memory_"),
    *("swapaxes_", "swapdims_"),
}


def outcome(table, optimizer, name, arguments, through):
    """What the method returns, and the rows after a step on that."""
    torch.manual_seed(0)
    with torch.set_grad_enabled(through == "weight"):
        result = getattr(table.weight.data if through == "data" else table.weight, name)
        result = result(*arguments()) if callable(result) else result
    results = list(result) if isinstance(result, tuple) else [result]
    tensors = [one for one in results if isinstance(one, torch.Tensor) and one.layout == torch.strided]
    others = [str(one) for one in results if not isinstance(one, torch.Tensor) and name != "grad_fn"]
    values = [one.detach().clone() for one in tensors]
    loss = sum(one.sum().real for one in tensors if one.requires_grad and through == "weight")
    if isinstance(loss, torch.Tensor):
        loss.backward()
    optimizer.step()
    return values, others, table(torch.arange(3)).detach()


class EveryMethod(unittest.TestCase):
    def test_it_agrees_or_raises(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        names = [name for name in dir(torch.Tensor) if not name.startswith("_") and name not in NOT_COMPARED]
        agreed, raised = set(), {}
        ours = congru.torch.Embedding.from_pretrained(START, freeze=False)
        optimizer = congru.torch.Optimizer(ours, congru.SGD(lr=0.1))
        for name, through in ((name, through) for name in names for through in ("weight", "no_grad", "data")):
            for arguments in ARGUMENTS:
                plain = nn.Embedding.from_pretrained(START.clone(), freeze=False)
                try:
                    expected = outcome(plain, torch.optim.SGD(plain.parameters(), lr=0.1), name, arguments, through)
                except Exception:
                    continue
                if not expected[2].isfinite().all():
                    continue
                optimizer.zero_grad()
                ours.requires_grad_().set_rows(START)
                try:
                    actual = outcome(ours, optimizer, name, arguments, through)
                except (RuntimeError, TypeError) as error:
                    raised[name] = str(error)[:200]
                    break
                with self.subTest(name=name, through=through, arguments=arguments()):
                    self.assertEqual(actual[1], expected[1])
                    torch.testing.assert_close(actual[::2], expected[::2], atol=1e-5, rtol=1e-5, equal_nan=True)
                agreed.add(name)
                break
        self.assertEqual({name: why for name, why in raised.items() if name not in REFUSED}, {})
        self.assertGreater(len(agreed), 450)


def live(rows=10, width=2, rule=None, **options):
    table = congru.torch.Embedding(rows, width, **options)
    return table, congru.torch.Optimizer(table, rule or congru.SGD(lr=1), seed=1)


class Weight(unittest.TestCase):
    def test_initializers_need_no_rank_to_hold_the_table(self):
        ids = torch.arange(4000)
        for init, mean, deviation, limit in [
            (lambda weight: nn.init.normal_(weight, 2, 0.1), 2, 0.1, 1),
            (lambda weight: nn.init.uniform_(weight, 1, 3), 2, 3**-0.5, 1),
            (lambda weight: nn.init.trunc_normal_(weight, 0, 1, -1, 1), 0, 0.5396, 1),
            (lambda weight: nn.init.constant_(weight, 3), 3, 0, 0),
            (lambda weight: weight.detach().normal_().mul_(0.5).add_(1), 1, 0.5, 3),
            (lambda weight: nn.init.kaiming_normal_(weight), 0, 0.5, 3),
        ]:
            for rows, is_before in ((None, True), (None, False), (600_000, True), (600_000, False)):
                with self.subTest(mean=mean, deviation=deviation, rows=rows, is_before=is_before):
                    table = congru.torch.Embedding(rows, 8)
                    self.enterContext(mock.patch.object(table.weight.rows, "whole", side_effect=AssertionError))
                    init(table.weight) if is_before else None
                    congru.torch.Optimizer(table, congru.SGD(), seed=1)
                    None if is_before else init(table.weight)
                    drawn = table(ids).detach()
                    self.assertAlmostEqual(drawn.mean().item(), mean, delta=0.015)
                    self.assertAlmostEqual(drawn.std().item(), deviation, delta=0.015)
                    self.assertLessEqual((drawn - mean).abs().max(), limit)

    def test_a_table_that_no_rank_can_hold_points_to_sampling(self):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        huge = congru.torch.Embedding(2**34, 64)
        nn.init.xavier_uniform_(huge.to(torch.bfloat16).weight)
        for table in (huge, live(None, 64)[0]):
            with self.assertRaisesRegex(RuntimeError, "sampled"):
                torch.ones(64, dtype=table.weight.dtype) @ table.weight.T
        self.assertLess(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, 200_000)

    def test_rows_that_were_seen_are_scaled_and_not_drawn_again(self):
        table, _ = live(600_000, 8)
        backup, seen = torch.zeros(0), table(torch.tensor([5])).detach()
        table.weight.detach().mul_(0.5)
        backup.data = table.weight.data
        table.weight.data = torch.zeros(600_000, 8)
        table.weight.data = backup
        self.assertTrue(torch.equal(table(torch.tensor([5])), seen / 2))

    def test_a_table_for_any_id_is_clipped(self):
        table, optimizer = live(None, 1, bound=0)
        (table(torch.tensor([-5, 2**60, -5]))[:, 0] @ torch.tensor([1.0, 4, 2])).backward()
        self.assertAlmostEqual(nn.utils.clip_grad_norm_(table.parameters(), 1).item(), 5)
        optimizer.step()
        torch.testing.assert_close(table.state_dict()["weight"], torch.tensor([[-0.6], [-0.8]]))

    def test_a_look_at_the_gradient_keeps_the_update_lazy(self):
        table, optimizer = live(3, 1, congru.SGD(lr=1, weight_decay=0.5))
        nn.init.ones_(table.weight)
        table(torch.tensor([1])).backward()
        self.assertEqual(table.weight.grad.tolist(), [[0], [1], [0]])
        optimizer.step()
        self.assertEqual(table.weight.tolist(), [[1], [-0.5], [1]])

    def test_sparse_false_updates_every_row(self):
        table, optimizer = live(2, 1, congru.SGD(lr=1, momentum=0.5), bound=0, sparse=False)
        for row in (0, 1):
            table(torch.tensor([row])).backward()
            optimizer.step()
        self.assertEqual(table.weight.tolist(), [[-1.5], [-1]])

    def test_a_hook_gets_the_gradient_and_a_view_follows_the_steps(self):
        table, optimizer = live(2, 1, bound=0)
        table.weight.register_hook(lambda gradient: gradient * torch.tensor([[0.0], [3.0]]))
        view = table.weight.detach()[1]
        table(torch.tensor([0, 1])).sum().backward()
        optimizer.step()
        self.assertEqual((view.item(), table.weight.tolist()), (-3, [[0], [-3]]))

    def test_autograd_grad_trains_nothing_and_a_second_derivative_is_refused(self):
        bag = congru.torch.EmbeddingBag(3, 2, mode="sum")
        congru.torch.Optimizer(bag, congru.SGD())
        weights = torch.ones(1, 3, requires_grad=True)
        out = bag(torch.arange(3)[None], per_sample_weights=weights).sum()
        torch.autograd.grad(out, weights, retain_graph=True)
        self.assertIsNone(bag.weight.grad)
        with self.assertRaisesRegex(RuntimeError, "second derivative"):
            torch.autograd.grad(out, weights, create_graph=True)

    def test_a_collection_trains_only_the_bags_that_are_used_and_not_frozen(self):
        bags = congru.torch.EmbeddingBagCollection({name: congru.torch.EmbeddingBag(1, 1, bound=0) for name in "abc"})
        optimizer = congru.torch.Optimizer(bags, congru.SGD(lr=1))
        bags["a"].requires_grad_(False)
        pooled = bags(dict.fromkeys("abc", torch.tensor([[0]])))
        self.assertEqual([one.requires_grad for one in pooled.values()], [False, True, True])
        (pooled["a"] + 2 * pooled["c"]).backward()
        self.assertEqual([one.grad is None for one in bags.parameters()], [True, True, False])
        optimizer.step()
        self.assertEqual([one.item() for one in bags.parameters()], [0, 0, -2])

    def test_outputs_have_the_modules_type(self):
        table, optimizer = live(bound=0, dtype=torch.bfloat16)
        self.assertEqual(table(torch.tensor([1])).dtype, torch.bfloat16)
        table.double()(torch.tensor([1])).sum().backward()
        optimizer.step()
        torch.testing.assert_close(table(torch.tensor([1])), torch.tensor([[-1.0, -1.0]], dtype=torch.float64))

    def test_a_loaded_copy_trains_under_torch_or_says_why_not(self):
        for rows in (10, None):
            table, optimizer = live(rows, 1, bound=0)
            table(torch.tensor([3])).backward()
            optimizer.step()
            torch.save(table, file := io.BytesIO())
            loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
            self.assertIs(type(loaded.weight), nn.Parameter)
            loaded(torch.tensor([3])).backward()
            torch.optim.SGD(loaded.parameters(), lr=1).step()
            self.assertEqual((loaded(torch.tensor([3])).item(), table(torch.tensor([3])).item()), (-2, -1))
        with self.assertRaisesRegex(RuntimeError, "congru.torch.Optimizer"):
            loaded(torch.tensor([4])).backward()

    def test_a_copy_of_a_table_that_is_not_drawn_yet_has_its_rows(self):
        table = congru.torch.Embedding(5, 2)
        twin = copy.deepcopy(table)
        congru.torch.Optimizer(table, congru.SGD())
        self.assertTrue(torch.equal(table.weight, twin.weight))

    def test_a_compiled_model(self):
        model = nn.Sequential(congru.torch.Embedding(3, 1, bound=0), nn.Linear(1, 3, bias=False))
        model[1].weight = model[0].weight
        compiled = torch.compile(model, backend="aot_eager")
        optimizer = congru.torch.Optimizer(compiled, congru.SGD(lr=1))
        nn.init.ones_(model[0].weight)
        for row in (0, 2):
            compiled(torch.tensor([row])).sum().backward()
            optimizer.step()
        self.assertEqual(model[0].weight.tolist(), [[-3], [0], [3]])
        penalty = torch.compile(lambda: model[0].weight.T.square().sum(), backend="aot_eager")
        for expected in (18, 18 / 4):
            self.assertEqual((loss := penalty()).item(), expected)
            (loss / 4).backward()
            optimizer.step()


if __name__ == "__main__":
    unittest.main()
