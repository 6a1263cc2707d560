"""What can be checked without a GPU of the way PyTorch runs on one."""

import copy
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import peer_gpu
import pytorch_peer
import torch
from workloads import write_job


class Peer(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        torch.manual_seed(1)

    def load(self, name, device="cpu", **options):
        return pytorch_peer.load(write_job(self.folder, name, tiny=True), device, 20, **options)

    def test_a_padded_vocabulary_learns_what_a_plain_one_does(self):
        (plan, plain, batches), (_, padded, _) = self.load("word"), self.load("word", multiple=8)
        self.assertEqual((plain.classes.out_features, padded.classes.out_features), (22, 24))
        for own, given in zip(padded.parameters(), plain.parameters(), strict=True):
            own.data[: len(given)] = given.data
        steps = [pytorch_peer.make_step(plan, network, "fp32") for network in (plain, padded)]
        for batch in batches:
            torch.testing.assert_close(*(step(*batch) for step in steps))

    def test_the_bfloat16_gru_is_the_gru_and_keeps_float32_weights(self):
        wide = torch.nn.GRU(5, 7, 2, batch_first=True, bidirectional=True)
        narrow, inputs = copy.deepcopy(wide), torch.randn(3, 4, 5)
        peer_gpu.use_bfloat16_grus(narrow)
        with torch.autocast("cpu", torch.bfloat16):
            seen = peer_gpu.observe_grus(narrow, lambda: narrow(inputs)[0].sum().backward())
        self.assertEqual(seen, "bfloat16, without cuDNN")
        wide(inputs)[0].sum().backward()
        for own, expected in zip(narrow.parameters(), wide.parameters(), strict=True):
            torch.testing.assert_close(own.grad, expected.grad, atol=0.1, rtol=0.05)

    def test_no_step_reads_a_value_on_the_host_which_a_capture_forbids(self):
        for name in ("word", "reader"):
            _, network, batches = self.load(name, "meta", multiple=8)
            network(*batches[0]).backward()
            trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
            pytorch_peer.clip(trained, 1.0)
            self.assertEqual({parameter.grad.device.type for parameter in trained}, {"meta"})

    def test_the_reader_learns_its_answers(self):
        plan, network, batches = self.load("reader")
        step = pytorch_peer.make_step(plan | {"rate": 0.03}, network, "fp32")
        losses = [step(*batches[0]) for _ in range(60)]
        self.assertLess(min(losses[-10:]), losses[0] / 3)

    def test_each_shape_is_captured_once_and_replayed_on_new_values(self):
        names = ("Stream", "stream", "current_stream", "graph_pool_handle", "graph")
        cuda = self.enterContext(mock.patch.multiple(torch.cuda, **dict.fromkeys(names, mock.DEFAULT)))
        self.enterContext(mock.patch.object(torch.cuda, "CUDAGraph", mock.Mock))

        def step(values):
            loss = values.sum()
            if cuda["graph"].return_value.__enter__.call_count > cuda["graph"].return_value.__exit__.call_count:
                cuda["graph"].call_args.args[0].replay = lambda: loss.copy_(values.sum())
            return loss

        batches = [[torch.full((size,), value)] for size, value in ((2, 1.0), (3, 2.0), (2, 5.0))]
        graphs = peer_gpu.Graphs(step, batches)
        self.assertEqual([graphs(*batch).item() for batch in batches * 2], [2, 6, 10] * 2)
        self.assertEqual(cuda["graph"].call_count, 2)


if __name__ == "__main__":
    unittest.main()
