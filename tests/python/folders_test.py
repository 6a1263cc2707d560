"""A save is never lost, and never used by mistake."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy
import torch
from isolation import isolated
from scripts import CONGRU, ScriptTest, cluster

import congru
import congru.torch

ONE = numpy.ones((1, 1), "f")


def new_store(rule=None, **options):
    store = congru.Store(rule or congru.SGD(lr=1), **options)
    store.declare_dense("w", 1)
    return store


def train(store, count, folder=None, **options):
    for _ in store.steps(count, folder=folder, **options):
        store.push("w", -ONE)
        store.step()
    return store.pull("w").item()


@contextlib.contextmanager
def remarks():
    """What the library itself writes to standard error."""
    said, kept = io.StringIO(), os.dup(2)
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield said
        finally:
            os.dup2(kept, 2)
            file.seek(0)
            said.write(file.read())


class InOneProcess(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def test_another_seed_or_rule_is_refused(self):
        train(new_store(seed=5), 3, "run")
        self.assertRaisesRegex(congru.StoreError, "the seed 5, but .* seed 6", train, new_store(seed=6), 4, "run")
        self.assertRaisesRegex(congru.StoreError, "sgd .* but adam", train, new_store(congru.Adam(), seed=5), 4, "run")
        self.assertEqual(train(store := new_store(), 4, "run"), 4)
        self.assertEqual(store.core.seed(), 5)

    def test_the_seed_of_torch_counts_if_the_script_has_set_it(self):
        def seed_of_run(count):
            optimizer = congru.torch.Optimizer(torch.nn.Linear(1, 1), congru.SGD())
            list(optimizer.steps(count, folder="run"))
            return optimizer.store.core.seed()

        torch.manual_seed(3)
        seed_of_run(1)
        torch.seed()
        self.assertEqual(seed_of_run(2), 3)
        torch.manual_seed(4)
        self.assertRaisesRegex(congru.StoreError, "the seed 3", seed_of_run, 3)

    def test_a_changed_rate_or_count_is_mentioned(self):
        train(new_store(), 3, "run")
        with remarks() as said:
            self.assertEqual(train(new_store(congru.SGD(lr=10)), 5, "run"), 23)
        self.assertRegex(said.getvalue(), '(?s)rate of "w" is 1 in the save, but 10.*count has changed from 3 to 5')

    def test_other_loops_resume_the_same_run(self):
        train(new_store(), 7, "run")
        store = new_store()
        self.assertEqual([train(store, count, "run") and store.steps_done() for count in (3, 6, 9)], [3, 6, 9])
        self.assertEqual(train(new_store(), 12, "run"), 12)

    def test_a_run_that_started_from_other_weights_is_refused(self):
        def next_day(start):
            store = new_store()
            store.load(start)
            return train(store, store.steps_done() + 5, "today")

        train(new_store(), 3, "monday")
        train(new_store(), 4, "sunday")
        self.assertEqual([next_day("monday"), next_day("monday")], [8, 8])
        self.assertRaisesRegex(congru.StoreError, "did not start from .*sunday.*but from .*monday", next_day, "sunday")

    def test_a_script_may_load_its_own_folder_first(self):
        train(new_store(), 3, "run")
        store = new_store()
        store.load("run")
        store.assign("w", 100 * ONE)
        self.assertEqual([train(store, count, "run") for count in (3, 5)], [100, 102])

    def test_a_save_in_the_folder_is_used_or_refused(self):
        for folder in ("used", "refused"):
            store = new_store()
            store.assign("w", 1000 * ONE)
            store.save(folder)
        self.assertEqual(train(store := new_store(), 10, "used"), 1010)
        self.assertRaisesRegex(congru.StoreError, "holds another run", train, store, 20, "refused")

    def test_a_resumed_script_keeps_its_best_save(self):
        def run(epochs):
            store = new_store()
            store.save("best")
            for epoch in range(1, epochs + 1):
                train(store, 5 * epoch, "run")
                if epoch == 1:
                    store.save("best")
            store.load("best")
            return store.pull("w").item()

        self.assertEqual([run(2), run(3)], [5, 5])

    def test_a_script_of_two_stages_keeps_its_best_save(self):
        def run():
            store = new_store()
            store.save("start")
            store.load("start")
            for epoch, folder in enumerate(("warm", "tune", "tune"), 1):
                train(store, 5 * epoch, folder)
                if epoch < 3:
                    store.save("best")
            store.load("best")
            return store.pull("w").item()

        self.assertEqual([run(), run()], [10, 10])

    def test_equal_values_of_once_are_the_same_in_any_process(self):
        script = "import congru; s = congru.Store(); s.declare_dense('w', 1); s.once(lambda: {*'abcdefgh'})"
        for seed in "12":
            words = [sys.executable, "-c", f"{script}; list(s.steps(1, folder='run'))"]
            subprocess.run(words, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)

    def test_a_value_of_once_before_the_first_loop_must_come_again(self):
        def run(value):
            store = new_store()
            store.once(lambda: value)
            return train(store, 3, "run")

        self.assertEqual([run("a"), run("a"), run(None)], [3, 3, 3])
        self.assertRaisesRegex(congru.StoreError, r"once\(\) at folders_test.py:\d+ has given another value", run, "b")

    def test_what_cannot_be_read_is_kept(self):
        train(new_store(), 2, "run", checkpoint_steps=1)
        next(Path("run/saves/step-00000002").glob("shard-*")).write_bytes(b"damaged")
        later = Path(shutil.copytree("run/saves/step-00000001", "run/saves/step-00000000")) / "manifest.json"
        later.write_text(json.dumps(json.loads(later.read_text()) | {"format": 99}))
        self.assertEqual(train(new_store(), 9, "run", checkpoint_steps=1), 9)
        self.assertEqual(next(Path("run/saves/damaged-step-00000002").glob("shard-*")).read_bytes(), b"damaged")
        self.assertTrue(later.exists())

    def test_no_save_goes_where_another_program_trains(self):
        store, other = new_store(), new_store()
        for _ in store.steps(2, folder="run"):
            self.assertRaisesRegex(congru.StoreError, "another program is training", other.save, "run")
            store.step()

    def test_a_checkpoint_that_is_being_written_is_not_called_damaged(self):
        train(new_store(), 3, "run")
        os.mkdir("run/saves/step-00000009")
        with remarks() as said:
            new_store().load("run")
        self.assertEqual(said.getvalue(), "")

    def test_a_url_that_names_no_file_system_is_refused(self):
        store = new_store()
        for call in (store.save, store.load, lambda url: train(store, 1, url)):
            self.assertRaisesRegex(congru.StoreError, "such as s3://", call, "nosuchscheme://bucket/run")
        self.assertEqual(os.listdir(), [])

    def test_a_load_restores_the_rate_unless_the_script_has_another(self):
        def rate_after_load(rate):
            optimizer = congru.torch.Optimizer(torch.nn.Linear(1, 1), congru.SGD(lr=rate))
            optimizer.load("save")
            return optimizer.param_groups[0]["lr"]

        optimizer = congru.torch.Optimizer(torch.nn.Linear(1, 1), congru.SGD(lr=1))
        optimizer.param_groups[0]["lr"] = 0.01
        optimizer.save("save")
        self.assertEqual([rate_after_load(1), rate_after_load(0.5)], [0.01, 0.5])


class InAScript(ScriptTest):
    def test_a_failed_last_save_fails_the_script(self):
        script = """
            import resource
            def main():
                store = congru.Store(); store.declare_table("t", 100_000, 8)
                resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
                for step, _ in store.steps(100, folder="saves"):
                    if step == 5: break
                    store.step()
                return store if "kept" in sys.argv else None
            store = main()
        """
        for how in ("kept", "dropped"):
            self.assertIn("the checkpoint of step 5 failed", self.run_script(script, how, status=1).stderr)

    def test_a_reader_beside_a_trainer_gets_whole_steps(self):
        script = """
            store = congru.Store(congru.Add()); store.declare_table("t", 20_000, 32); ids = numpy.arange(0, 20_000, 999)
            if len(sys.argv) > 1:
                while not os.path.exists("read"):
                    store.load("live")
                    assert set(store.pull("t", ids).ravel()) == {store.steps_done()}
                    if store.steps_done() > 150: open("read", "w")
                sys.exit()
            import subprocess
            for step, _ in store.steps(10**9, folder="live", checkpoint_steps=1):
                if step == 3: reader = subprocess.Popen([sys.executable, __file__, "reads"])
                if step > 3 and reader.poll() is not None: sys.exit(reader.returncode)
                store.push("t", numpy.ones((len(ids), 32), "f"), ids); store.step()
        """
        self.assertEqual(self.run_script(script).stderr, "")

    def test_the_memory_of_the_ranks_counts(self):
        (self.folder / "host.toml").write_text(f'[[hosts]]\nname = "{os.uname().nodename}"\nmemory = "1GiB"\n')
        script = 'store = congru.Store(); store.declare_dense("w", 4000, 4000); store.barrier()'
        self.run_script(script, on=cluster(1, 1, "host.toml"))
        self.assertRegex(self.refusal(script, on=cluster(4, 1, "host.toml")), r"1.14 GiB for its ranks")

    def test_a_folder_that_a_host_does_not_share_is_refused_before_the_first_step(self):
        isolated(self)
        (self.folder / "local").mkdir()
        script = """
            store = congru.Store(); store.declare_dense("w", 1)
            for _ in store.steps(1, folder="local/saves"): open("stepped", "w")
        """
        agent = f'unshare -rm sh -c \'mount -t tmpfs none local; exec {CONGRU} join ./out --name far -- "$@"\' sh "$@"'
        run = f'{CONGRU} run --launcher manual --set cluster.listen=127.0.0.1 --device cpu --out out -- "$@"'
        said = self.refusal(script, on=["sh", "-c", f"{agent} & {run}; status=$?; wait; exit $status", "sh"])
        self.assertRegex(said, "cannot save to .*local/saves: server/0 on far does not share")
        self.assertFalse((self.folder / "stepped").exists())


if __name__ == "__main__":
    unittest.main()
