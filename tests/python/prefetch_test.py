"""Hints of the rows that the next slice will look up."""

import unittest

import numpy
from scripts import ScriptTest, cluster

import congru

# Its tables are used twice, with padding, and with admission and eviction.
HINTED = """
import congru.torch, torch, hashlib
torch.manual_seed(0)
model = torch.nn.ModuleDict({
    "goods": congru.torch.Embedding(50, 3, padding_idx=0),
    "tags": congru.torch.EmbeddingBag(50, 3, padding_idx=1),
    "users": congru.torch.EmbeddingBag(None, 3, min_count=2, max_rows=20, max_idle_steps=4)})
optimizer = congru.torch.Optimizer(model, congru.Adam(lr=0.1))
def ids_of(step, part):
    return torch.randint(50, (4, 3), generator=torch.Generator().manual_seed(100 * step + part))
for step, part in optimizer.steps(30, slices=2, folder="saves", checkpoint_steps=7):
    if step == 17: kill_once("server"); kill_once("rank")
    ids = ids_of(step, part)
    for table in model.values() if "hints" in sys.argv else ():
        table.prefetch(ids_of(step + 1, part) if step % 4 else ids_of(step, 5) + 20)
    rows = model["goods"](ids).sum(1) * model["goods"](ids[:, 0]) + model["tags"](ids) * model["users"](ids)
    rows.sin().sum().backward()
    optimizer.step()
print(hashlib.sha1(b"".join(one.numpy().tobytes() for one in model.state_dict().values())).hexdigest())
"""

BATCHES = """
import congru.torch, congru.torch.replica, torch
model = torch.nn.ModuleList(
    [congru.torch.Embedding(99, 1), congru.torch.EmbeddingBag(99, 1), congru.torch.Embedding(99, 1)]
)
optimizer = congru.torch.Optimizer(model, congru.SGD(lr=1))
hinted, used, send = [], [], congru.torch.replica.send_hints
def send_hints(store, hints):
    hinted.append([hint[1].tolist() for hint in hints])
    send(store, hints)
congru.torch.replica.send_hints = send_hints
data = torch.utils.data.TensorDataset(torch.arange(40), torch.arange(80).reshape(40, 2))
for one, two in optimizer.batches(data, 4, num_workers=int(sys.argv[1])):
    used.append([one.tolist(), two[:, 1:].tolist()])
    (model[0](one) + model[1](two[:, 1:]) + model[2](one + 1)).sum().backward()
    optimizer.step()
print(hinted == used[2:], sorted(id for step in used for id in step[0]) == list(range(40)))
"""


class Prefetch(ScriptTest):
    def test_hints_change_no_bit_whether_right_or_wrong_and_through_kills(self):
        expected = self.results(HINTED)
        self.assertEqual(len(expected), 1)
        for words in (["hints"], ["hints", "server"], ["hints", "rank"]):
            with self.subTest(words):
                self.new_folder()
                self.assertEqual(self.results(HINTED, *words, on=cluster(2, 2)), expected)

    def test_batches_hints_at_the_tensors_and_views_that_go_straight_into_a_table(self):
        for workers in ("0", "2"):
            self.assertEqual(self.results(BATCHES, workers, on=cluster(1, 1)), {"True True"})

    def test_a_store_checks_a_hint_as_it_would_the_pull(self):
        store = self.enterContext(congru.Store())
        store.declare_table("table", 3, 1, values=numpy.arange(3, dtype=numpy.float32))
        store.declare_dense("dense", 3)
        store.prefetch("table", [2, 0, 2])
        self.assertRaisesRegex(congru.StoreError, "no row 3", store.prefetch, "table", [3])
        self.assertRaisesRegex(congru.StoreError, "is dense", store.prefetch, "dense", [0])
        self.assertEqual(store.pull("table", [2]).tolist(), [[2]])


if __name__ == "__main__":
    unittest.main()
