"""SavedModel, deltas and digests, and the commands that read a save."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import unittest
import warnings
from pathlib import Path

import numpy
import safetensors.numpy
from scripts import CONGRU, ScriptTest, cluster

import congru

FORMATS = Path(__file__).parents[1] / "formats"

# After step N, "clock" is N, and so is the sum of the first column of each table's rows that steps have kept.
TRAINER = """
store = congru.Store(congru.SGD(lr=1))
store.declare_table("fixed", 200_000, 4, bound=0)
store.declare_table("any", None, 2, bound=0, max_idle_steps=9)
store.declare_dense("clock", 1, bound=0)
for step, part in store.steps(int(sys.argv[1]), slices=1, folder="saves", checkpoint_steps=5):
    if step == 23: kill_once("server"); kill_once("rank")
    store.pull("clock")
    store.push("clock", -numpy.ones(1, numpy.float32))
    store.push("fixed", -numpy.ones((1, 4), numpy.float32), [step * 7 % 64 * 3001])
    store.push("any", -numpy.ones((1, 2), numpy.float32), [(step + 1) << 40])
    store.step()
    time.sleep(0.01 if "slowly" in sys.argv else 0)
"""
FIXED_IDS = numpy.arange(64) * 3001


def command(*words, status=0):
    ended = subprocess.run([CONGRU, *map(str, words)], capture_output=True, text=True)
    assert ended.returncode == status, ended.stderr
    return ended


class Saves(ScriptTest):
    def test_each_checkpoint_has_the_same_digest_on_any_cluster_and_through_kills(self):
        found = []
        for servers, words in ((1, []), (3, []), (3, ["server"]), (2, ["rank"])):
            self.new_folder()
            self.run_script(TRAINER, "40", *words, on=cluster(2, servers))
            events = self.events("checkpoint")
            self.assertGreater(sum(event["delta"] for event in events), 5)
            self.assertLess(events[-1]["bytes"], events[0]["bytes"] / 100)
            found.append({event["step"]: event["digest"] for event in events if event["step"] > 0})
            self.assertEqual(found[-1], found[0])
        self.assertEqual(len(set(found[0].values())), 8)
        self.new_folder()
        self.run_script(TRAINER, "40")
        self.assertEqual(congru.SavedModel(self.folder / "saves").digest, found[0][40])

    def test_readers_follow_a_trainer_that_is_killed(self):
        self.run_script(TRAINER, "1")
        saved, faults, seen, stop = congru.SavedModel(self.folder / "saves"), [], set(), threading.Event()

        def read():
            last = 0
            while not stop.is_set():
                saved.refresh()
                total = saved.pull("fixed", FIXED_IDS)[:, 0].sum()
                now = saved.snapshot()
                kept = [one << 40 for one in range(max(1, now.step - 9), now.step + 1)]
                if not last <= total <= now.step == now.pull("clock").item() or now.ids("any").tolist() != kept:
                    faults.append((last, total, now.step, now.ids("any")))
                seen.add(last := now.step)

        threads = [threading.Thread(target=read) for _ in range(4)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(4):
                step = saved.step
                with subprocess.Popen([sys.executable, "script.py", "9999", "slowly"], cwd=self.folder) as trainer:
                    while saved.step < step + 60 and trainer.poll() is None:
                        time.sleep(0.01)
                    time.sleep(random.random() / 20)
                    trainer.kill()
                self.assertEqual(trainer.returncode, -signal.SIGKILL)
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        self.assertEqual(faults, [])
        self.assertGreater(len(seen), 10)
        saved.refresh()
        self.assertEqual(congru.SavedModel(self.folder / "saves").digest, saved.digest)

    def test_a_reader_outlasts_the_files_and_works_in_a_forked_child(self):
        self.run_script(TRAINER, "20")
        saved = congru.SavedModel(self.folder / "saves")
        self.run_script(TRAINER, "25")
        if (child := os.fork()) == 0:
            os._exit(0 if saved.refresh() and saved.pull("fixed").sum() == 100 else 1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        shutil.rmtree(self.folder / "saves")
        self.assertFalse(saved.refresh())
        self.assertEqual((saved.step, saved.pull("fixed").sum()), (20, 80))
        self.assertEqual(saved.pull("any", [[20 << 40, 1 << 40]]).tolist(), [[[1, 1], [0, 0]]])

    def test_a_reader_passes_over_the_save_that_a_script_makes_before_it_resumes(self):
        look = 'store.save("saves"); print(congru.SavedModel("saves").step)\nfor step, part'
        script = TRAINER.replace("for step, part", look)
        self.assertEqual([self.results(script, steps) for steps in ("20", "25")], [{"0"}, {"20"}])

    def test_a_changed_byte_is_found_and_the_reader_stays(self):
        self.run_script(TRAINER, "20")
        saved = congru.SavedModel(self.folder / "saves")
        self.run_script(TRAINER, "25")
        file = max((self.folder / "saves/saves").glob("*/*.safetensors"))
        data = bytearray(file.read_bytes())
        data[8 + int.from_bytes(data[:8], "little")] ^= 1
        file.write_bytes(data)
        with self.assertWarnsRegex(UserWarning, "the values of clock do not match their digest"):
            self.assertFalse(saved.refresh())
        with warnings.catch_warnings(action="error"):
            self.assertFalse(saved.refresh())
        self.assertEqual(saved.step, 20)
        ended = command("inspect", self.folder / "saves", "--verify", "--json", status=1)
        self.assertEqual(json.loads(ended.stdout)["digest"], saved.digest)
        self.assertIn(file.name, ended.stderr)
        self.assertIn("going back to the one before", self.run_script(TRAINER, "30").stderr)
        self.assertTrue(saved.refresh())
        self.assertEqual(saved.pull("fixed").sum(), 120)

    def test_top_and_wrong_arguments(self):
        values = numpy.random.default_rng(0).standard_normal((3000, 70), numpy.float32)
        with congru.Store() as store:
            store.declare_table("table", 3000, 70, values=values)
            store.declare_dense("dense", 3000, 70, values=values)
            store.save(self.folder)
        saved, queries = congru.SavedModel(self.folder), values[:60] + 1
        self.assertEqual(saved.names, ["dense", "table"])
        scores = queries @ values.T
        for name in saved.names:
            top = saved.top(name, queries, 5)
            self.assertEqual(top.ids.tolist(), (-scores).argsort(1)[:, :5].tolist())
            numpy.testing.assert_allclose(top.scores, numpy.take_along_axis(scores, top.ids, 1), rtol=1e-5)
            self.assertEqual(saved.top(name, queries[0], 9999).ids.shape, (3000,))
            self.assertTrue((saved.pull(name, numpy.arange(3000, dtype=numpy.int32)[::-7]) == values[::-7]).all())
            self.assertRaisesRegex(congru.UsageError, "no row -1", saved.pull, name, [-1])
        self.assertRaisesRegex(congru.UsageError, "it has dense and table", saved.pull, "other")
        self.assertRaisesRegex(TypeError, "whole numbers", saved.pull, "table", [1.5])
        self.assertRaisesRegex(ValueError, "has 70 values", saved.top, "table", numpy.ones(140), 1)
        self.assertRaisesRegex(congru.UsageError, "not finite", saved.top, "table", numpy.full(70, numpy.nan), 1)
        self.assertRaisesRegex(congru.UsageError, "holds no checkpoint", congru.SavedModel, self.folder / "none")

    def test_inspect_and_export(self):
        self.run_script(TRAINER, "20")
        folder, out = self.folder / "saves", self.folder / "out.safetensors"
        saved, report = congru.SavedModel(folder), json.loads(command("inspect", folder, "--json", "--verify").stdout)
        self.assertEqual((report["step"], report["digest"]), (20, saved.digest))
        self.assertEqual(
            {name: (one["shape"], one["bytes"]) for name, one in report["parameters"].items()},
            {"any": ([10, 2], 80), "clock": ([1, 1], 4), "fixed": ([200_000, 4], 3_200_000)},
        )
        self.assertEqual(report["checkpoints"][-1]["parent_digest"], report["checkpoints"][-2]["digest"])
        self.assertRegex(command("inspect", folder).stdout, f"20 +delta .*{saved.digest}")
        command("export", folder, out)
        exported = safetensors.numpy.load_file(out)
        self.assertEqual(exported.pop("any.ids").tolist(), saved.ids("any").tolist())
        self.assertEqual(
            {name: one.tobytes() for name, one in exported.items()},
            {name: saved.pull(name).tobytes() for name in saved.names},
        )

    def test_every_format_opens(self):
        for run in sorted(FORMATS.glob("*/*/run")):
            with self.subTest(run):
                command("export", run, out := self.folder / "out.safetensors")
                exported, expected = (safetensors.numpy.load_file(one) for one in (out, run / "model.safetensors"))
                self.assertEqual(
                    {name: one.tolist() for name, one in exported.items()},
                    {name: one.tolist() for name, one in expected.items()},
                )
                self.assertEqual(
                    congru.SavedModel(run).digest, json.loads(command("inspect", run, "--json").stdout)["digest"]
                )
        for folder in sorted(FORMATS.glob("*/store")):
            with self.subTest(folder), congru.Store(congru.Add()) as store:
                saved, report = congru.SavedModel(folder), json.loads(command("inspect", folder, "--json").stdout)
                for name, one in report["parameters"].items():
                    declare = store.declare_dense if one["kind"] == "dense" else store.declare_table
                    declare(name, None if "any" in one["kind"] else one["rows"], one["shape"][1])
                self.assertEqual(store.load(folder, strict=False).missing_keys, [])
                for name, one in report["parameters"].items():
                    ids = store.ids(name) if "any" in one["kind"] else None
                    self.assertEqual(saved.pull(name).tolist(), store.pull(name, ids).tolist())


if __name__ == "__main__":
    unittest.main()
