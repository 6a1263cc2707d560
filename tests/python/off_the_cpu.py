"""What device_test.py runs on a stand-in for a GPU, and gpu_test.py on a real one."""

import contextlib
import io
import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import cluster_test
import loop_test
import models_test
import parity_test
import tables_test
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import congru
import congru.torch

CONGRU_RUN = [os.environ["CONGRU"], "run", "--workers", "3", "--servers", "2", "--", sys.executable]


def cases(device, module):
    """Test classes for that module, by name: those below, and the package's others with that default device."""

    class WithDefaultDevice(unittest.TestCase):
        def setUp(self):
            self.enterContext(torch.device(device))
            super().setUp()

    others = (loop_test.Loop, models_test.Models, parity_test.Parity, tables_test.AnyId, tables_test.BadInput)
    every = [(WithDefaultDevice, case) for case in others] + [(case,) for case in Case.__subclasses__()]
    fields = {"__module__": module, "device": torch.device(device)}
    return {bases[-1].__name__: type(bases[-1].__name__, bases, fields) for bases in every}


class Case(unittest.TestCase):
    device = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_there(self, *tensors):
        self.assertEqual({one.device.type for one in tensors}, {self.device.type})


class Ranks(Case):
    def test_three_ranks_give_the_bits_of_one_process_through_a_kill(self):
        results = set()
        with mock.patch.dict(os.environ, RANK_DEVICE=self.device.type):
            for name, launcher, *fault in (("alone", [sys.executable]), ("cluster", CONGRU_RUN, "rank")):
                (self.folder / name).mkdir()
                ended = cluster_test.run(launcher, self.folder / name, *fault)
                self.assertEqual(ended.returncode, 0, ended.stderr)
                results.add((self.folder / name / "0.result").read_text())
        self.assertTrue((self.folder / "cluster" / "killed").exists())
        self.assertEqual(len(results), 1)


class LoadedModels(Case):
    def load(self, kind, lines):
        data = self.folder / f"{kind}.tsv"
        data.write_text("\n".join(lines))
        settings = models_test.SMALL | {"train.steps": 2, "model.dropout": 0.5}
        self.run_folder = congru.train(data, kind, self.folder / kind, settings, device="cpu", quiet=True)
        with self.device:
            return congru.torch.load(self.run_folder)

    def assert_fine_tunes(self, model, compute):
        """As on the CPU, in the mode that `load` sets. Dropout would give other gradients."""
        gradients = []
        for one in (congru.torch.load(self.run_folder), model):
            compute(one).logsumexp(-1).sum().backward()
            gradients.append({name: value.grad.cpu() for name, value in one.named_parameters()})
        self.assertFalse(any(module.training for module in model.modules()))
        torch.testing.assert_close(gradients[1], gradients[0], atol=1e-4, rtol=1e-3)

    def test_a_reader(self):
        texts = dict.fromkeys(models_test.sentences(80, 1))
        model = self.load("reader", ["passage\tquestion\tanswer", *(f"{t}\twhat?\t{t.split()[1]}" for t in texts)])
        pairs = [("red cat dog", "what cat?"), ("one two", "what?")]
        self.assert_fine_tunes(model, lambda one: torch.cat(one(*one.encode_pairs(pairs))))
        self.assert_there(*(part for texts in model.encode_pairs(pairs) for part in texts))

    def test_a_translator(self):
        model = self.load("translator", ["source\ttarget", *(f"{t}\t{t}" for t in models_test.sentences(200, 1))])
        self.assert_fine_tunes(model, lambda one: one(one.encode("red cat")[None], one.encode_target("dog")[None]))
        self.assert_there(model.encode("red"), model.encode_target("red"))

    def test_a_recommender(self):
        sessions = enumerate(models_test.sentences(200, 1))
        model = self.load("recommender", ["session\titem", *(f"{n}\t{i}" for n, s in sessions for i in s.split())])
        self.assert_fine_tunes(model, lambda one: one(one.encode("red cat dog")[None]))
        inputs = model.embedding(model.encode("red cat dog")[None])
        self.assertFalse(torch.equal(model.train().gru(inputs)[0], model.gru(inputs)[0]))
        with torch.device(self.device):
            self.assertEqual(model.cpu().encode("red").device.type, "cpu")


class Tables(Case):
    def test_a_table_for_any_id_without_servers(self):
        table = congru.torch.Embedding(None, 2)
        table.set_rows(torch.ones(1, 2), torch.tensor([7]))
        rows = table.to(self.device)(torch.tensor([7, 8]))
        self.assert_there(rows)
        self.assertEqual(rows.tolist(), [[1, 1], [0, 0]])

    def test_rows_are_on_the_modules_device_wherever_the_ids_are(self):
        table = congru.torch.Embedding(2, 1, bound=0)
        optimizer = congru.torch.Optimizer(table, congru.SGD(lr=1))
        rows = table.to(self.device)(torch.tensor([1]))
        (4 * rows).backward()
        self.assert_there(rows, table.weight, table.weight.grad)
        nn.utils.clip_grad_value_(table.parameters(), 2, foreach=False)
        optimizer.step()
        (table.weight * 3).sum().backward()
        optimizer.step()
        self.assertEqual(table.weight.cpu().tolist(), [[-3], [-5]])


class CountedCopies(TorchDispatchMode):
    """Between the host and another device."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        tensors = [one for one in tree_leaves((arguments, result)) if isinstance(one, torch.Tensor)]
        reads = operation == torch.ops.aten._local_scalar_dense.default and not arguments[0].is_cpu
        self.count += reads or len({one.device.type for one in tensors}) > 1
        return result


class Pooling(Case):
    def train(self, device, tables, steps=3):
        """The weights, and the copies of the last step."""
        torch.manual_seed(0)
        modes = ["sum", "mean", "sum"]
        bags = {
            f"t{at}": congru.torch.EmbeddingBag(None if at == 4 else 9, 2 + at % 2, mode=modes[at % 3], padding_idx=1)
            for at in range(tables)
        }
        layers = nn.Sequential(*(nn.Linear(2, 2) for _ in range(tables))).cpu()
        layers[0].requires_grad_(False)
        model = nn.ModuleList([congru.torch.EmbeddingBagCollection(bags), layers]).to(device)
        optimizer = congru.torch.Optimizer(model, congru.AdamW(lr=0.1))
        offsets = torch.tensor([0, 2, 2], device="cpu").to(device)
        for _ in range(steps):
            inputs = {name: (torch.randint(9, (6,), device="cpu").to(device), offsets) for name in bags}
            weights = torch.rand(6, device="cpu").to(device)
            with CountedCopies() as copies:
                inputs["t0"] += (weights * layers[1].bias[0],)
                pooled = model[0](inputs)
                del pooled["t2"]  # It has no gradient, so it must not even decay.
                sum(layers(one[:, :2]).sin().sum() for one in pooled.values()).backward()
                optimizer.step()
        return {name: one.cpu().clone() for name, one in model.state_dict().items()}, copies.count

    def test_it_learns_what_the_cpu_does_in_six_copies_a_step_however_many_tables_there_are(self):
        for tables in (3, 12):
            weights, copies = self.train(self.device, tables)
            torch.testing.assert_close(weights, self.train("cpu", tables)[0], atol=1e-4, rtol=1e-4)
            self.assertEqual(copies, 6)


class Recurrent(Case):
    def setUp(self):
        torch.manual_seed(0)
        self.gru = nn.GRU(4, 4).to(self.device)
        self.optimizer = congru.torch.Optimizer(self.gru, congru.SGD(lr=0.1))
        self.inputs = torch.rand(3, 2, 4).to(self.device)

    @contextlib.contextmanager
    def autocast(self):
        """torch.autocast does this too, but only if it finds a GPU."""
        before = torch.get_autocast_dtype("cuda")
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_enabled(True)
        try:
            yield
        finally:
            torch.set_autocast_enabled(False)
            torch.set_autocast_dtype("cuda", before)

    def small_gradient(self, *arguments, **options):
        self.optimizer.zero_grad()
        (self.gru(*arguments, **options)[1].float().sum() * 1e-9).backward()
        return self.gru.weight_ih_l0.grad * 1e9

    def test_small_gradients_survive_autocast(self):
        inputs, start = self.inputs.bfloat16(), torch.zeros(1, 2, 4).to(self.device, torch.bfloat16)
        expected = self.small_gradient(inputs.float())
        self.assertGreater(expected.abs().max(), 0.1)
        packed = nn.utils.rnn.pack_padded_sequence(inputs, [3, 3])
        with self.autocast():
            for gradient in (self.small_gradient(inputs, start), self.small_gradient(input=packed, hx=start)):
                torch.testing.assert_close(gradient, expected, atol=1e-3, rtol=0)
            self.assertTrue(torch.is_autocast_enabled())

    def test_autocast_goes_on_after_an_error_in_the_gru(self):
        with self.autocast():
            with self.assertRaisesRegex(RuntimeError, "input_size"):
                self.gru(self.inputs[..., :3])
            self.assertTrue(torch.is_autocast_enabled())
        self.gru(self.inputs)
        self.assertFalse(torch.is_autocast_enabled())

    def test_an_edit_lasts_and_flattening_the_weights_is_none(self):
        self.gru.flatten_parameters()
        self.assertEqual(self.optimizer.store.edited_parameters(), [])
        expected = self.gru.weight_ih_l0.detach().flip(0)
        self.gru.weight_ih_l0.data.copy_(expected)
        self.optimizer.step()
        self.assertEqual(self.gru.weight_ih_l0.tolist(), expected.tolist())


def settings():
    return torch.get_deterministic_debug_mode(), torch.utils.deterministic.fill_uninitialized_memory


class SameBits(Case):
    """In `settings`, 0 is PyTorch's free choice of algorithms, 1 warns, and 2 allows only deterministic ones."""

    def setUp(self):
        self.optimizer = congru.torch.Optimizer(nn.Linear(2, 2).to(self.device), congru.SGD())
        self.addCleanup(
            torch.use_deterministic_algorithms, False, warn_only=torch.is_deterministic_algorithms_warn_only_enabled()
        )

    def test_each_loop_is_deterministic_and_what_is_between_them_is_not(self):
        self.assertEqual([settings() for _ in self.optimizer.steps(2)], [(2, False)] * 2)
        self.assertEqual(settings(), (0, True))
        for _ in self.optimizer.steps(4):
            self.assertEqual(settings(), (2, False))
            break
        self.assertEqual(settings(), (0, True))
        self.assertIn(os.environ["CUBLAS_WORKSPACE_CONFIG"], (":4096:8", ":16:8"))
        self.assertFalse(torch.backends.cudnn.benchmark)

    def test_a_choice_of_the_script_stands(self):
        for count, (mode, warn_only, expected) in enumerate([(False, False, 0), (True, True, 1), (True, False, 2)], 1):
            torch.use_deterministic_algorithms(mode, warn_only=warn_only)
            self.assertEqual([settings() for _ in self.optimizer.steps(count)], [(expected, True)])
            self.assertEqual(settings(), (expected, True))

    def test_a_choice_that_is_made_in_the_loop_stands(self):
        for _ in self.optimizer.steps(1):
            torch.use_deterministic_algorithms(False)
        self.assertEqual([settings() for _ in self.optimizer.steps(2)], [(0, True)])

    def test_an_operation_that_is_refused_names_the_cause_and_the_fix(self):
        values, places = torch.zeros(2).to(self.device), torch.tensor([0, 0]).to(self.device)
        with self.assertRaisesRegex(RuntimeError, "deterministic") as caught:
            for _ in self.optimizer.steps(1):
                values.put_(places, torch.ones_like(values))
        with mock.patch("sys.stderr", io.StringIO()) as shown:
            sys.excepthook(RuntimeError, caught.exception, None)
        self.assertRegex(shown.getvalue(), r"Congru.*steps.*use_deterministic_algorithms\(False\)")
