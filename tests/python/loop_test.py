"""Leaving a loop of steps, and the mistakes that are easy to make in one."""

import subprocess
import sys
import tempfile
import unittest

import torch

import congru
import congru.torch

LEAVES_EARLY = """
import congru, numpy, signal, sys
store = congru.Store()
store.declare_dense("w", 4)
loop = store.steps(100, folder=sys.argv[1])
for step, part in loop if sys.argv[2] == "held" else store.steps(100, folder=sys.argv[1]):
    if step == 7:
        if sys.argv[2] == "interrupt":
            signal.raise_signal(signal.SIGINT)
        break
    store.push("w", numpy.ones((4, 1), "f"))
    store.step()
"""
STAYS_ON_THE_CPU = """
import congru.torch, torch
for _ in congru.torch.Optimizer(torch.nn.Linear(2, 1), congru.SGD()).steps(1):
    print(torch.get_deterministic_debug_mode())
"""


class Loop(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.model = torch.nn.Linear(2, 1)
        self.optimizer = congru.torch.Optimizer(self.model, congru.SGD(lr=0.1))

    def train(self, optimizer, count, **options):
        steps = []
        for step, _ in optimizer.steps(count, **options):
            self.model(torch.ones(2)).backward()
            optimizer.step()
            steps.append(step)
        return steps

    def test_a_loop_that_is_left_saves_its_steps(self):
        for how in ("break", "interrupt", "held"):
            with self.subTest(how), congru.Store() as store:
                subprocess.run([sys.executable, "-c", LEAVES_EARLY, f"{self.folder}/{how}", how], capture_output=True)
                store.declare_dense("w", 4)
                store.load(f"{self.folder}/{how}")
                self.assertEqual(store.steps_done(), 7)

    def test_a_second_optimizer_resumes_while_the_first_lives(self):
        self.train(self.optimizer, 2, folder=self.folder)
        second = congru.torch.Optimizer(self.model, congru.SGD(lr=0.1))
        self.assertEqual(self.train(second, 4, folder=self.folder), [2, 3])

    def test_a_script_without_a_gpu_keeps_its_algorithms(self):
        self.assertEqual(subprocess.check_output([sys.executable, "-c", STAYS_ON_THE_CPU], text=True), "0\n")

    def test_a_forgotten_step(self):
        with self.assertRaisesRegex(RuntimeError, "call optimizer.step"):
            for _ in self.optimizer.steps(3):
                self.model(torch.ones(2)).backward()

    def test_nothing_may_read_ahead(self):
        with self.assertRaisesRegex(RuntimeError, "optimizer.batches"):
            list(torch.utils.data.DataLoader(range(9), None, sampler=self.optimizer.steps(9), num_workers=1))
        list(self.optimizer.steps(9))
        self.assertRaisesRegex(RuntimeError, "optimizer.batches", self.optimizer.step)

    def test_a_count_that_is_not_the_total(self):
        self.train(self.optimizer, 3)
        with self.assertRaisesRegex(congru.StoreError, r"loop_test.py:\d+ has nothing to do.*steps_done\(\) \+ 3"):
            self.train(self.optimizer, 3)


if __name__ == "__main__":
    unittest.main()
