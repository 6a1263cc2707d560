"""The built-in models from Python."""

import importlib.util
import random
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

import congru
import congru.torch

SMALL = {"model.embedding": 16, "model.hidden": 16, "model.layers": 2, "train.steps": 60, "train.rate": 0.02}
WORDS = ["red", "green", "blue", "cat", "dog", "bird", "one", "two"]


def needed(name):
    """A host with a GPU may have only PyTorch. If one came first, conda's PyTorch would get too old a C++ library."""
    if not importlib.util.find_spec(name):
        raise unittest.SkipTest(f"{name} is not installed")
    return importlib.import_module(name)


def sentences(count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(2, 6))) for _ in range(count)]


def reviews(count, seed):
    texts = sentences(count, seed)
    labels = ["pet" if "cat" in text else "other" for text in texts]
    return needed("pandas").DataFrame({"text": texts, "label": labels})


class Models(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(torch.no_grad())

    def file(self, name, lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return self.folder / name

    def train(self, data, kind, **settings):
        return congru.train(data, kind, self.folder / "run", SMALL | settings, device="cpu", quiet=True)

    def assert_loss(self, run, data, logits, targets):
        loss = cross_entropy(torch.cat(logits), torch.cat(targets)).item()
        self.assertAlmostEqual(loss, congru.evaluate(run, data, quiet=True)["loss"], delta=1e-4)

    def test_a_reader(self):
        rows = [
            (f"Émile: {text.title()}!", f"After {text.split()[0]}?", text.title().split()[1])
            for text in dict.fromkeys(sentences(80, 1))
        ]
        data = self.file("questions.tsv", ["passage\tquestion\tanswer", *("\t".join(row) for row in rows)])
        run = self.train(data, "reader", **{"model.character_hidden": 5})
        model = congru.torch.load(run)
        pairs = [row[:2] for row in rows]
        first, last = model(*model.encode_pairs(pairs))
        words = [[passage[start:end] for start, end in model.spans(passage)] for passage, _ in pairs]
        targets = torch.tensor([own.index(row[2]) for own, row in zip(words, rows, strict=True)])
        self.assert_loss(run, data, [first, last], [targets, targets])
        # Its attention to itself is too large to be computed at once.
        long = (" ".join(sentences(700, 3)), "After red?")
        ends = [scores[0].cpu().log_softmax(0) for scores in model(*model.encode_pairs([long]))]
        best = (ends[0][:, None] + ends[1]).exp().triu().tril(14).max().item()
        self.assertAlmostEqual(congru.Predictor(run).predict([long])[0].span.score / best, 1, delta=1e-3)
        for (passage, _), answer, own in zip(pairs, congru.Predictor(run).predict(pairs), first, strict=True):
            self.assertEqual(answer.text, passage[answer.span.start : answer.span.end])
            self.assertLessEqual(answer.span.score, own.softmax(0).max() + 1e-5)

    def test_a_classifier_of_a_data_frame(self):
        run, test = self.train(reviews(600, 1), "classifier"), reviews(30, 2)
        predictions = congru.Predictor(run).predict(test.text, top=2)
        self.assertEqual([one.top[0].name for one in predictions], list(test.label))
        self.assertGreater(run.scores["valid"]["accuracy"], 0.9)

        model = congru.torch.load(run)
        self.assertIsNotNone(model.bag)
        labels, ids = model.vocabulary["labels"], [model.encode(text) for text in test.text]
        logits = model(pad_sequence(ids, batch_first=True), torch.tensor([len(one) for one in ids]))
        self.assert_loss(run, test, [logits], [torch.tensor([labels.index(label) for label in test.label])])

        onnxruntime, _ = needed("onnxruntime"), needed("onnx")
        model, ids = model.cpu(), [one.cpu() for one in ids]
        exported = self.folder / "model.onnx"
        with warnings.catch_warnings(action="ignore"), torch.device("cpu"):
            axes = {"ids": {1: "time"}}
            torch.onnx.export(model, (ids[0][None],), exported, input_names=["ids"], dynamic_axes=axes, dynamo=False)
        session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
        answers = [labels[session.run(None, {"ids": one[None].numpy()})[0].argmax()] for one in ids]
        self.assertEqual(answers, list(test.label))

    def test_frames_with_numbers_for_columns_leave_the_users_files_alone(self):
        own = self.file("data.csv", ["mine"])
        frame = reviews(100, 1).assign(label=lambda rows: (rows.label == "pet") * 1.0).reset_index()
        frame.columns = range(3)
        settings = SMALL | {"data.columns": {"text": 1, "label": 2}, "data.valid": frame[:20]}
        run = congru.train(frame[20:], "classifier", self.folder, settings, device="cpu", quiet=True)
        self.assertEqual(sorted(congru.torch.load(run).vocabulary["labels"]), ["0", "1"])
        self.assertEqual(run.scores["valid"]["loss"], congru.evaluate(run, frame[:20], quiet=True)["loss"])
        self.assertEqual(own.read_text(), "mine\n")
        with self.assertRaisesRegex(TypeError, "its column"):
            congru.Predictor(run).predict(frame)

    def test_a_language_model_of_a_frame_reads_its_texts(self):
        run = self.train(reviews(400, 1).assign(text=lambda rows: rows.text + ' "so"'), "language")
        words = {word for word in congru.torch.load(run).vocabulary["tokens"] if not word.startswith("<")}
        self.assertEqual(words, {*WORDS, '"so"'})

    def test_a_language_model(self):
        run, test = self.train(self.file("train.txt", sentences(900, 1)), "language"), sentences(9, 2)
        model = congru.torch.load(run)
        ids = torch.cat([model.encode(""), *map(model.encode, test)])
        self.assert_loss(run, self.file("test.txt", test), [model(ids[None, :-1])[0]], [ids[1:]])
        with warnings.catch_warnings(action="ignore"):
            torch.testing.assert_close(torch.jit.script(model)(ids[None]), model(ids[None]))

    def test_a_recommender(self):
        def events(sessions):
            rows = [(number, item) for number, session in enumerate(sessions) for item in session.split()]
            return needed("pandas").DataFrame(rows, columns=["session", "item"])

        run, test = self.train(events(sentences(900, 1)), "recommender"), sentences(9, 2)
        model = congru.torch.load(run)
        ids = [model.encode(session) for session in test]
        logits = [model(one[None, :-1])[0] for one in ids]
        self.assert_loss(run, events(test), logits, [one[1:] for one in ids])
        self.assertIsNotNone(model.residual)
        lasts = [(row[-1].cpu(), one.cpu()[-1]) for row, one in zip(logits, ids, strict=True)]
        ranks = torch.stack([(row[2:] >= row[item]).sum() for row, item in lasts])
        scores = congru.evaluate(run, events(test), at=4, last=True, quiet=True)
        self.assertEqual(scores["tokens"], len(test))
        self.assertAlmostEqual(scores["recall_at_4"], (ranks <= 4).float().mean().item(), 5)
        self.assertAlmostEqual(scores["ndcg_at_4"], ((ranks <= 4) / torch.log2(ranks + 1)).mean().item(), 5)
        predictor = congru.Predictor(run)
        self.assertEqual(predictor.predict([["red", "cat"]])[0], predictor.predict("red cat"))
        self.assertEqual(model.encode([]).dtype, torch.int64)

    def test_a_translator(self):
        def pairs(name, texts):
            return self.file(name, ["source\ttarget", *(f"{text}\t{text.upper()}" for text in texts)])

        run, test = self.train(pairs("train.tsv", sentences(600, 1)), "translator"), sentences(9, 2)
        model = congru.torch.load(run)
        sources, targets = [model.encode(text) for text in test], [model.encode_target(text.upper()) for text in test]
        lengths = torch.tensor([len(one) for one in sources])
        padded = model(pad_sequence(sources, batch_first=True), pad_sequence(targets, batch_first=True), lengths)
        logits = [row[: len(target)] for row, target in zip(padded, targets, strict=True)]
        self.assert_loss(run, pairs("test.tsv", test), logits, targets)

    def test_a_wrong_setting_is_an_exception_that_names_it(self):
        with self.assertRaisesRegex(congru.UsageError, "train.epoch"):
            self.train(reviews(50, 1), "classifier", **{"train.epoch": 3})

    def test_the_package_and_its_store_need_no_torch(self):
        program = """
import sys, numpy, congru
with congru.Store(congru.SGD(lr=0.5)) as store:
    store.declare_table("items", None, 2)
    store.push("items", numpy.ones((2, 2), numpy.float32), [-7, -7])
    store.step()
    print(store.pull("items", [-7, 3]).tolist(), "torch" in sys.modules)
"""
        printed = subprocess.check_output([sys.executable, "-c", program], text=True)
        self.assertEqual(printed, "[[-1.0, -1.0], [0.0, 0.0]] False\n")

    def test_the_package_may_be_imported_before_torch(self):
        self.assertEqual(subprocess.call([sys.executable, "-c", "import congru, congru.torch"]), 0)


if __name__ == "__main__":
    unittest.main()
