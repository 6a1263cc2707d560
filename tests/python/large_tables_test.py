"""Rows in bfloat16 and on disk, and what happens at the limits."""

import copy
import json
import random
import subprocess
import unittest

import numpy
import safetensors.numpy
import torch
from scripts import CONGRU, ScriptTest, cluster

import congru
import congru.torch

TRAINER = """
store = congru.Store(congru.Adagrad(), staleness=2 if "stale" in sys.argv else 0)
storage = "bf16" if "bf16" in sys.argv else "fp32"
store.declare_table("any", None, 63, bound=1, storage=storage)
store.declare_table("fixed", 40_000 if "fixed" in sys.argv else 10, 63, bound=1, storage=storage)
def ids_of(step, part):
    return (400_000 ** numpy.random.default_rng([step, part]).random(1000)).astype(numpy.int64)
for step, part in store.steps(40, slices=2, folder="saves", checkpoint_steps=15):
    if step == 23: kill_once("server")
    for name, rows in (("any", 1 << 40), ("fixed", 40_000 if "fixed" in sys.argv else 10)):
        values = store.pull(name, ids_of(step, part) % rows)
        store.prefetch(name, ids_of(step + 1, part) % rows)
        store.push(name, numpy.cos(values), ids_of(step, part) % rows)
    store.step()
"""


def limited(memory, folder=None, servers=1):
    spill = [f"--set=cluster.spill_folder={folder}"] if folder else []
    return cluster(2, servers, f"--set=cluster.table_memory={memory}", *spill)


class LargeTables(ScriptTest):
    def digest(self, *words, on=()):
        self.run_script(TRAINER, *words, on=on)
        saved = congru.SavedModel(self.folder / "saves")
        self.assertEqual(saved.step, 40)
        return saved.digest

    def test_the_disk_and_the_cluster_change_no_bit(self):
        found = set()
        for storage in ("fp32", "bf16"):
            self.new_folder()
            found.add(expected := self.digest("fixed", storage))
            self.new_folder()
            self.assertEqual(self.digest("fixed", storage, "server", on=limited("2MiB", "spill", 2)), expected)
            self.assertEqual((len(self.events("lost")), list((self.folder / "spill").iterdir())), (1, []))
        self.assertEqual(len(found), 2)

    def test_a_full_server_stops_with_a_checkpoint_and_the_setting_that_it_names_resumes(self):
        expected = self.digest()
        self.new_folder()
        said = self.refusal(TRAINER, on=limited("6MiB"))
        step = congru.SavedModel(self.folder / "saves").step
        self.assertEqual(step, self.events("step")[-1]["step"])
        for words in ("% full", "warning: the servers are 9", "server/0 would pass cluster.table_memory"):
            self.assertIn(words, said)
        self.assertIn(f"the checkpoint of step {step} is intact", said)
        self.assertIn("just to find its rows", self.refusal(TRAINER, on=limited("600KiB", "spill")))
        self.assertEqual(self.digest(on=limited("6MiB", "spill")), expected)

    def test_so_does_a_run_with_staleness(self):
        self.assertIn("would pass cluster.table_memory", self.refusal(TRAINER, "stale", on=limited("9MiB")))
        self.assertEqual(congru.SavedModel(self.folder / "saves").step, self.events("step")[-1]["step"])

    def test_so_does_a_full_disk(self):
        small_disk = ["unshare", "-rm", "sh", "-c", 'mkdir -p d && mount -t tmpfs -o size=8m none d && exec "$@"', "-"]
        if subprocess.run([*small_disk, "true"], cwd=self.folder, capture_output=True).returncode != 0:
            self.skipTest("it cannot mount a small disk")
        expected = self.digest()
        self.new_folder()
        self.assertIn("which has 8", self.refusal(TRAINER, "fixed", on=[*small_disk, *limited("2MiB", "d")]))
        self.assertIn("has filled the disk", self.refusal(TRAINER, on=[*small_disk, *limited("2MiB", "d")]))
        self.assertEqual(congru.SavedModel(self.folder / "saves").step, self.events("step")[-1]["step"])
        self.assertEqual(self.digest(on=limited("2MiB", "spill")), expected)

    def test_what_cannot_fit_is_refused_before_a_step(self):
        for on, words in (
            (limited("2MiB"), "but cluster.table_memory is 2"),
            (limited("2MiB", "script.py/below"), "script.py is not a folder"),
            (limited("100KiB", "spill"), "just to find its rows"),
            (cluster(1, 1, "--set=cluster.spill_folder=spill"), "set cluster.table_memory"),
        ):
            self.assertIn(words, self.refusal(TRAINER, "fixed", on=on))
            self.assertFalse((self.folder / "saves").exists())

    def test_the_rows_that_a_save_lacks_keep_their_values_on_disk(self):
        script = """
        store = congru.Store(congru.Adagrad())
        store.declare_table("rows", int(sys.argv[1]), 64, bound=1)
        before = store.pull("rows")
        store.load("small") if os.path.exists("small") else store.assign("rows", 0 * before) or store.save("small")
        before[:100] = 0
        print((store.pull("rows") == before).all())
        """
        self.run_script(script, "100")
        self.assertEqual(self.results(script, "30000", on=limited("1MiB", "spill")), {"True"})

    def test_a_built_in_model_has_both(self):
        draw = random.Random(1)
        (self.folder / "a.txt").write_text(
            "".join(f"w{draw.randrange(3000)}{draw.choice('   ' + chr(10))}" for _ in range(9000))
        )
        keys = ("train.steps=12", "train.slices=2", "model.hidden=8", "model.embedding=65", "model.storage=bf16")
        train = [CONGRU, "train", "a.txt", "--device=cpu", *(f"--set={key}" for key in keys)]
        train += ["--set=model.kind=language", "--set=model.tied=false", "--set=data.min_count=1"]
        spill = ["--set=cluster.table_memory=100KiB", "--set=cluster.spill_folder=spill"]
        models = set()
        for out, flags in (("a", []), ("b", spill), ("c", [*spill, "--workers=2", "--servers=2"])):
            ended = subprocess.run([*train, f"--out={out}", *flags], cwd=self.folder, capture_output=True, text=True)
            self.assertEqual((ended.returncode, "% full" in ended.stderr), (0, bool(flags)), ended.stderr)
            models.add((self.folder / out / "model.safetensors").read_bytes())
        self.assertEqual(len(models), 1)
        self.assertFalse((safetensors.numpy.load(models.pop())["embedding.weight"].view(numpy.uint32) & 0xFFFF).any())


class Bfloat16(ScriptTest):
    def test_a_step_is_that_of_float32_to_one_rounding_and_saves_are_half_as_large(self):
        start, ids = torch.randn(20_001, 33).bfloat16().float(), torch.arange(0, 20_001, 3)
        weights, sizes, states = [], [], []
        for storage in ("fp32", "bf16"):
            model = congru.torch.Embedding.from_pretrained(start, freeze=False, storage=storage)
            with congru.torch.Optimizer(model, congru.RowWiseAdagrad(lr=0.1)) as optimizer:
                model(ids).sin().sum().backward()
                optimizer.step()
                optimizer.save(self.folder / storage)
                weights.append(model(torch.arange(20_001)).detach())
                states.append(optimizer.state_dict()["state"])
                self.assertEqual(copy.deepcopy(model).table_options.storage, storage)
            saved = congru.SavedModel(self.folder / storage)
            self.assertTrue(numpy.array_equal(saved.pull("weight"), weights[-1]))
            self.assertEqual(saved.top("weight", start[0].numpy(), 1)[0].item(), (weights[-1] @ start[0]).argmax())
            sizes.append(sum(file.stat().st_size for file in (self.folder / storage).rglob("shard-*")))
        self.assertTrue(torch.equal(weights[1], weights[1].bfloat16().float()))
        torch.testing.assert_close(weights[1], weights[0], rtol=2**-7, atol=0)
        torch.testing.assert_close(*states, rtol=0, atol=0)
        self.assertLess(sizes[1], 0.53 * sizes[0])
        listed = json.loads(subprocess.check_output([CONGRU, "inspect", "--json", self.folder / "bf16"]))
        self.assertEqual(listed["parameters"]["weight"]["bytes"], 20_001 * 33 * 2)

    def test_a_save_of_one_storage_loads_into_the_other(self):
        ids, values = [-9, 5], numpy.array([[1.001, 2, 3], [4, 5, 6.01]], numpy.float32)
        for before, storage in ((None, "fp32"), ("fp32", "bf16"), ("bf16", "fp32")):
            with congru.Store(congru.Adagrad()) as store:
                store.declare_table("rows", None, 3, storage=storage)
                store.load(self.folder / before) if before else store.assign("rows", values, ids)
                store.save(self.folder / storage)
                expected = torch.tensor(values).bfloat16().float() if before else values
                self.assertTrue(numpy.array_equal(store.pull("rows", ids), expected))
                self.assertTrue(numpy.array_equal(congru.SavedModel(self.folder / storage).pull("rows", ids), expected))

    def test_convert_gives_it_to_every_table(self):
        model = torch.nn.ModuleList([torch.nn.Embedding(9, 4), congru.torch.Embedding(None, 4)])
        with congru.torch.Optimizer(congru.torch.convert(model, storage="bf16"), congru.SGD()):
            rows = torch.cat([table(torch.arange(9)) for table in model])
        self.assertTrue(rows.any() and torch.equal(rows, rows.bfloat16().float()))

    def test_another_storage_is_refused(self):
        with self.assertRaisesRegex(ValueError, 'must be "fp32" or "bf16"'):
            congru.torch.EmbeddingBag(3, 3, storage="fp16")


if __name__ == "__main__":
    unittest.main()
