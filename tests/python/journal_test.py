"""What a script decides between its loops lasts through a lost rank, a lost server and a resume."""

import contextlib
import copy
import io
import tempfile
import unittest

import torch
from scripts import ScriptTest, cluster

import congru
import congru.torch

ASSIGNS = """
store = congru.Store(congru.SGD(lr=1)); store.declare_dense("w", 1); one = numpy.ones((1, 1), "f")
folder = None if "nowhere" in sys.argv else "saves"
store.barrier()
if "early" in sys.argv: kill_once("rank"); kill_once("server")
for epoch in (1, 2):
    for step, _ in store.steps(store.steps_done() + 10, slices=1, folder=folder):
        if step == 15: kill_once("rank"); kill_once("server")
        store.push("w", -one); store.step()
    store.assign("w", store.pull("w") * 100)
    if "gap" in sys.argv: kill_once("rank"); kill_once("server")
print(store.pull("w").item(), store.steps_done())
"""
DRAWS = """
store = congru.Store(); store.declare_dense("w", 1)
def draw():
    print(number := os.urandom(8).hex(), file=open("drawn", "a"), flush=True)
    return number
drawn = []
for epoch in (1, 2, 3):
    for step, _ in store.steps(5 * epoch, slices=2, folder=None if "nowhere" in sys.argv else "saves"):
        if step == 12: kill_once("server")
        store.step()
    drawn.append(store.once(draw))
    if epoch == 2: kill_once("rank")
print(*drawn)
"""
DIFFERS = """
store = congru.Store(); store.declare_dense("w", 1)
for epoch in (1, 2):
    for step, _ in store.steps(5 * epoch, slices=1, folder="saves", checkpoint_steps=1):
        if step == 8: kill_once("rank")
        store.step()
    if os.path.exists("killed") and "ends" in sys.argv: break
    if os.path.exists("killed"): store.once(int)  # This line.
"""


class OnACluster(ScriptTest):
    def test_an_assignment_lasts(self):
        for whom in ("rank", "server"):
            for when in ("early", "gap", "loop", "nowhere"):
                with self.subTest(whom=whom, when=when):
                    self.new_folder()
                    self.assertEqual(self.results(ASSIGNS, whom, when, on=cluster()), {"101000.0 20"})
                    self.assertTrue((self.folder / "killed").exists())

    def test_once_runs_once(self):
        for words in (["rank"], ["server"], ["server", "nowhere"]):
            with self.subTest(words):
                self.new_folder()
                printed = self.results(DRAWS, *words, on=cluster())
                self.assertEqual(printed, {" ".join((self.folder / "drawn").read_text().split())})

    def test_once_is_not_run_again_by_a_resume(self):
        self.run_script(DRAWS, "rank", status=-9)
        printed = self.results(DRAWS)
        self.assertEqual(self.results(DRAWS, on=cluster()), printed)
        self.assertEqual(printed, {" ".join((self.folder / "drawn").read_text().split())})

    def test_a_script_that_differs_is_told_where(self):
        self.write(DIFFERS)
        line = (self.folder / "script.py").read_text().count("\n")
        self.assertRegex(self.refusal(DIFFERS, "rank", on=cluster(1)), rf"once\(\) at script.py:{line} where .* steps")
        self.assertRegex(self.refusal(DIFFERS), rf"once\(\) at script.py:{line} where the run in .* called steps")

    def test_a_script_that_now_ends_earlier_is_refused(self):
        self.assertIn(
            "has ended where the run had called steps(10", self.refusal(DIFFERS, "rank", "ends", on=cluster(1))
        )
        self.assertIn("has ended after step 5, but it has resumed", self.refusal(DIFFERS, "ends"))

    def test_a_restarted_script_may_leave_out_a_save_and_add_a_load(self):
        script = """
            import congru.torch, torch
            optimizer = congru.torch.Optimizer(torch.nn.Linear(1, 1), congru.SGD())
            if os.path.exists("saves"): optimizer.load("saves")
            for epoch in (1, 2):
                for step, _ in optimizer.steps(5 * epoch, folder="saves"):
                    if step == 7: kill_once("rank")
                    optimizer.step()
                if not optimizer.store.catching_up(): optimizer.save("best")
            print(optimizer.store.steps_done())
        """
        self.assertEqual(self.results(script, "rank", on=cluster(1)), {"10"})

    def test_one_rank_cannot_stop_early_by_itself(self):
        script = """
            store = congru.Store(); store.declare_dense("w", 1)
            for epoch in (1, 2):
                for _ in store.steps(5 * epoch): store.step()
                if store.rank == 0: break
        """
        self.assertRegex(self.refusal(script, on=cluster()), r"rank 0 has ended without calling steps.*evaluate\(\)")

    def test_every_rank_hears_of_an_exception_in_once(self):
        script = """
            store = congru.Store(); store.declare_dense("w", 1)
            try: store.once(lambda: 1 / 0)
            except (ZeroDivisionError, congru.StoreError) as error: print(store.rank, "division by zero" in str(error))
            print(store.once(lambda: "goes on"))
        """
        self.assertEqual(self.results(script, on=cluster()), {"0 True", "1 True", "goes on"})

    def test_a_rank_that_uses_the_store_has_not_stalled(self):
        script = """
            store = congru.Store(); store.declare_table("t", 9, 1); store.barrier()
            for _ in range(50 if store.rank == 0 else 0):
                time.sleep(0.1)
                if "pulls" in sys.argv: store.pull("t", [1])
            store.barrier()
        """
        launcher = cluster(2, 1, "--set=cluster.stall_seconds=2")
        self.run_script(script, "pulls", on=launcher)
        self.assertIn("raise cluster.stall_seconds", self.refusal(script, on=launcher))


class AfterAResume(unittest.TestCase):
    """The first run of each script is cut short after its third epoch."""

    def train(self, folder, between, epochs=6):
        torch.manual_seed(0)
        model = torch.nn.Sequential(congru.torch.Embedding(4, 2), torch.nn.Linear(2, 1))
        optimizer = congru.torch.Optimizer(model, congru.SGD(lr=0.5))
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, threshold=0.9)
        for epoch in range(1, epochs + 1):
            for _ in optimizer.steps(3 * epoch, slices=2, folder=folder):
                self.loss(model).backward()
                optimizer.step()
            self.last = optimizer
            between(model, optimizer, scheduler, epoch)
        return {name: value.tolist() for name, value in model.state_dict().items()}, optimizer.param_groups[0]["lr"]

    def loss(self, model, ids=(0, 1, 2, 3)):
        return (model(torch.tensor(ids)) - 1).abs().mean()

    def resume(self, between, first=None):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.train(folder, first or between, 3)
        return self.train(folder, between)

    def assert_same(self, between):
        undisturbed = self.train(None, between)
        self.assertEqual(self.resume(between), undisturbed)
        return undisturbed

    def assert_refused(self, make_between, words):
        with self.assertRaisesRegex(RuntimeError, rf"journal_test.py:\d+ {words} .* evaluate\(\) or once\(\)"):
            self.resume(make_between(), make_between())
        with contextlib.suppress(congru.PeerLost):  # It has ended before the place that it had resumed from.
            self.last.store.close()

    def test_a_scheduler_keeps_its_state_however_it_gets_its_score(self):
        def evaluates(model, optimizer, scheduler, _):
            scheduler.step(optimizer.evaluate(range(4), 2, lambda ids: self.loss(model, ids.tolist())))

        def reads(model, optimizer, scheduler, _):
            with torch.no_grad():
                scheduler.step(self.loss(model))

        def guards(model, optimizer, scheduler, epoch):
            if not optimizer.store.catching_up():
                reads(model, optimizer, scheduler, epoch)

        def in_once(model, optimizer, scheduler, epoch):
            optimizer.once(lambda: reads(model, optimizer, scheduler, epoch))

        for between in (evaluates, reads, guards, in_once):
            with self.subTest(between.__name__):
                self.assertLess(self.assert_same(between)[1], 0.2)

    def test_edits_are_made_once(self):
        def edits(model, *_):
            model[1].bias.data.mul_(0.5)
            model.load_state_dict({name: value + 0.25 for name, value in model.state_dict().items()})

        self.assert_same(edits)
        self.assert_same(lambda model, optimizer, *_: optimizer.once(lambda: model[1].bias.data.add_(torch.rand(1))))

    def test_once_after_an_edit_is_not_run_again(self):
        ran = []

        def between(model, optimizer, scheduler, epoch):
            model[1].bias.data.mul_(0.5)
            optimizer.once(lambda: ran.append(epoch))

        self.resume(between)
        self.assertEqual(ran, [1, 2, 3, 4, 5, 6])

    def test_a_tensor_that_has_only_the_form_of_the_weights_may_be_used(self):
        kept = []

        def between(model, optimizer, scheduler, epoch):
            kept.extend([torch.ones(1).to(model[1].bias), torch.zeros_like(model[1].bias)])
            self.assertTrue(sum(kept) > 0)

        self.assert_same(between)

    def test_the_best_weights_come_back_from_a_save(self):
        best = self.enterContext(tempfile.TemporaryDirectory())

        def between(model, optimizer, scheduler, epoch):
            if epoch == 1:
                optimizer.save(best)
            if epoch == 6:
                optimizer.load(best)

        self.assertEqual(self.assert_same(between)[0], self.train(None, lambda *_: None, 1)[0])

    def test_nothing_is_decided_by_later_weights(self):
        self.assert_refused(lambda: lambda model, *_: bool(self.loss(model) < 1), "decides by")
        self.assert_refused(lambda: lambda model, *_: (self.loss(model).item() + 1) / 2 < 1, "decides by")

    def test_later_weights_are_not_saved(self):
        file = self.enterContext(tempfile.TemporaryDirectory()) + "/best.pt"
        self.assert_refused(lambda: lambda model, *_: torch.save(model[0].state_dict(), file), "saves")

    def test_later_weights_are_not_averaged(self):
        def averaging():
            averaged = torch.optim.swa_utils.AveragedModel(torch.nn.Linear(2, 1))
            return lambda model, *_: averaged.update_parameters(model[1])

        self.assert_refused(averaging, "keeps")

    def test_a_script_that_reads_only_in_evaluate_hears_nothing_of_later_weights(self):
        with contextlib.redirect_stderr(io.StringIO()) as said:
            self.resume(lambda model, optimizer, *_: optimizer.evaluate([0], 1, lambda _: self.loss(model)))
        self.assertEqual(said.getvalue(), "")

    def test_later_weights_are_not_put_back(self):
        def keeping():
            kept = {}

            def between(model, optimizer, scheduler, epoch):
                kept[epoch] = copy.deepcopy(model.state_dict())
                if epoch == 5:
                    model.load_state_dict(kept[1])

            return between

        self.assert_refused(keeping, "goes on with")

    def test_later_arrays_are_not_assigned(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())

        def run():
            with congru.Store() as store:
                store.declare_dense("w", 1)
                list(store.steps(1, folder=folder))
                kept = store.pull("w") * 2
                list(store.steps(2, folder=folder))
                store.assign("w", kept)

        run()
        self.assertRaisesRegex(congru.StoreError, "assigns weights that were read while", run)


if __name__ == "__main__":
    unittest.main()
