"""The package with tensors and models on a real GPU, and its other tests with that as the default device."""

import os
import subprocess
import sys
import time
import unittest

import off_the_cpu
import torch
from parity_test import Model, batch, pair

import congru
import congru.torch

NAMES_ITS_GPU = """
import os, torch
plain = torch.ones(1).cuda().device
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
assert torch.ones(1).cuda().device == plain
print(torch.cuda.get_device_properties(plain).uuid)
"""
IMPORTS_LATE = """
import torch
model = torch.nn.Linear(2, 2).cuda()
import congru.torch
next(congru.torch.Optimizer(model, congru.SGD()).steps(1))
"""
STARTS_CUDA_IN_THE_LOOP = """
import congru.torch, torch
for _ in congru.torch.Optimizer(congru.torch.Embedding(3, 2), congru.SGD()).steps(1):
    torch.ones(1).cuda()
    print(torch.are_deterministic_algorithms_enabled())
"""


torch.backends.cudnn.allow_tf32 = False  # The tests' tolerances are for float32.
globals().update(off_the_cpu.cases("cuda", __name__))


class OnAGpu(unittest.TestCase):
    def python(self, program, launcher=(sys.executable,), **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "CUBLAS_WORKSPACE_CONFIG"}
        return subprocess.run(
            [*launcher, "-c", program], env=inherited | variables, capture_output=True, text=True, timeout=100
        )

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

    def test_ranks_get_gpus_that_are_listed_by_uuid(self):
        uuids = [str(torch.cuda.get_device_properties(gpu).uuid) for gpu in range(torch.cuda.device_count())][:3]
        ended = self.python(
            NAMES_ITS_GPU, off_the_cpu.CONGRU_RUN, CUDA_VISIBLE_DEVICES=",".join(f"GPU-{one}" for one in uuids)
        )
        self.assertEqual(ended.returncode, 0, ended.stderr)
        self.assertEqual([line.split()[1] for line in sorted(ended.stdout.splitlines())], (uuids * 3)[:3])

    def test_an_import_that_is_too_late_for_cublas_is_refused(self):
        self.assertIn("import congru.torch first", self.python(IMPORTS_LATE).stderr)

    def test_a_loop_is_deterministic_if_cuda_starts_in_it(self):
        ended = self.python(STARTS_CUDA_IN_THE_LOOP)
        self.assertEqual(ended.stdout, "True\n", ended.stderr)

    def test_the_dropout_of_a_gru_depends_on_the_slice_alone(self):
        gru, inputs = torch.nn.GRU(256, 256, 2, dropout=0.2).cuda(), torch.rand(50, 32, 256).cuda()

        def outputs(earlier_passes):
            found = []
            for _ in congru.torch.Optimizer(gru, congru.SGD()).steps(2):
                with torch.no_grad():
                    found.append(gru(inputs)[0])
                    for _ in range(earlier_passes):
                        gru(inputs)
            return torch.stack(found)

        def milliseconds(seeds):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for seed in range(50):
                if seeds:
                    torch.manual_seed(seed)
                gru(inputs)[0].sum().backward()
            torch.cuda.synchronize()
            return (time.perf_counter() - start) * 1000 / 50

        first = outputs(0)
        self.assertTrue(torch.equal(outputs(3), first))
        self.assertFalse(torch.equal(first[0], first[1]))
        _, plain, seeded = map(milliseconds, (True, False, True))
        print(f"A slice of a GRU with dropout takes {plain:.2f} ms, and {seeded:.2f} ms when it is seeded first.")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("PyTorch finds no GPU.")
        sys.exit(77)
    unittest.main()
