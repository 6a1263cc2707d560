"""The package with tensors and models on a real GPU."""

import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch
from cluster_test import CONGRU_RUN, run
from parity_test import Model, batch, pair

import congru
import congru.torch


class OnAGpu(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))

    def test_a_model_learns_what_it_does_in_plain_pytorch(self):
        plain, ours, optimizer = pair(lambda tables: Model(tables).cuda(), congru.SGD(lr=0.3))
        theirs = torch.optim.SGD(plain.parameters(), lr=0.3)
        start = plain.top.weight.clone()
        for step in range(20):
            for model, its_optimizer in ((plain, theirs), (ours, optimizer)):
                its_optimizer.zero_grad()
                model(*(part.cuda() for part in batch(step))).backward()
                its_optimizer.step()
        torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-4, rtol=0, check_device=False)
        self.assertGreater((plain.top.weight - start).abs().max(), 1e-2)

    def test_the_store_waits_for_the_stream_that_a_tensor_is_made_on(self):
        store = congru.Store(congru.Add())
        store.declare_dense("sums", 1000)
        values = torch.zeros(1000, 1, device="cuda")
        store.pull("sums", out=values)
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            values.zero_()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(500_000_000)
                values.fill_(3)
                store.push("sums", values)
        store.step()
        torch.cuda.synchronize()
        self.assertEqual(store.pull("sums", out=values).unique().tolist(), [6])

    def test_three_ranks_give_the_bits_of_one_process_through_a_kill(self):
        results = set()
        with mock.patch.dict(os.environ, RANK_DEVICE="cuda"):
            for name, launcher, *fault in (("alone", [sys.executable]), ("cluster", CONGRU_RUN, "rank")):
                (self.folder / name).mkdir()
                ended = run(launcher, self.folder / name, *fault)
                self.assertEqual(ended.returncode, 0, ended.stderr)
                results.add((self.folder / name / "0.result").read_text())
        self.assertTrue((self.folder / "cluster" / "killed").exists())
        self.assertEqual(len(results), 1)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("PyTorch finds no GPU.")
        sys.exit(77)
    unittest.main()
