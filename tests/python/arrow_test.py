"""Parquet files and DataFrames as the built-in models' tables."""

import csv
import datetime
import decimal
import io
import json
import os
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import congru

BRIEFLY = {"train.steps": 3, "cluster.threads": 1}


def frame_of(kind):
    draw = random.Random(1)
    words = lambda count: " ".join(f"wört{draw.randrange(30)}" for _ in range(count))  # noqa: E731
    if kind == "recommender":
        start = pd.Timestamp("2024-03-01")
        times = [start + pd.Timedelta(milliseconds=step) for step in draw.sample(range(10**9), 900)]
        return pd.DataFrame(
            [(draw.randrange(90), draw.randrange(40), time) for time in times],
            columns=["user_id", "item_id", "timestamp"],
        )
    passages = [words(9) for _ in range(240)]
    columns = {
        "language": {"text": passages},
        "classifier": {"text": [f" {text} " for text in passages], "label": [draw.randrange(3) for _ in passages]},
        "translator": {"source": passages, "target": [words(4) for _ in passages]},
        "reader": {"context": passages, "question": "which", "answer": [text.split()[3] for text in passages]},
    }
    return pd.DataFrame(columns[kind])


class Tables(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.runs = 0

    def train(self, data, kind, **settings):
        self.runs += 1
        return congru.train(data, kind, self.folder / f"run{self.runs}", BRIEFLY | settings, quiet=True).folder

    def weights(self, data, kind, **settings):
        run = self.train(data, kind, **settings)
        return (run / "model.safetensors").read_bytes(), (run / "vocab.json").read_bytes()

    def parquet(self, table, **options):
        pq.write_table(pa.table(table), self.folder / "table.parquet", **options)
        return self.folder / "table.parquet"

    def program(self, *words):
        return subprocess.run([os.environ["CONGRU"], *words], capture_output=True, text=True, check=True).stdout

    def test_every_format_gives_the_same_bits(self):
        for kind in ("language", "classifier", "recommender", "translator", "reader"):
            with self.subTest(kind):
                frame = frame_of(kind)
                frame.to_csv(self.folder / "table.csv", index=False)
                frame.to_feather(self.folder / "table.feather")
                expected = self.weights(self.folder / "table.csv", kind)
                for data in (
                    self.parquet(frame, row_group_size=50),
                    self.folder / "table.feather",
                    frame,
                    pa.table(frame),
                ):
                    self.assertEqual(self.weights(data, kind), expected)

    def test_the_types_of_ids_and_times_do_not_matter(self):
        frame = frame_of("recommender")
        expected = self.weights(frame, "recommender")
        times = frame.timestamp
        for changed in (
            frame.astype({"item_id": "category", "user_id": "int16"}),
            frame.astype({"item_id": float, "user_id": str}),
            frame.assign(item_id=frame.item_id.map(decimal.Decimal)),
            frame.assign(item_id=[str(item) if item % 2 else item for item in frame.item_id]),
            frame.assign(timestamp=times.dt.tz_localize("Asia/Tokyo")),
            frame.assign(timestamp=(times - times.min()).dt.total_seconds()),
            frame.assign(timestamp=times - times.min()),
            frame.assign(timestamp=times.astype(str)),
            frame.assign(date=times.dt.date, time=times.dt.time).drop(columns="timestamp"),
            frame.assign(date=times.dt.normalize(), time=times.dt.time.astype(str)).drop(columns="timestamp"),
            frame.assign(date=times.dt.normalize(), time=times - times.dt.normalize()).drop(columns="timestamp"),
            frame.set_index("timestamp"),
            frame.set_index(["user_id", "timestamp"]),
            frame.sample(frac=1, random_state=1),
        ):
            self.assertEqual(self.weights(changed, "recommender"), expected, changed.dtypes)
        with self.assertRaisesRegex(congru.UsageError, '"index" may hold the events\' times'):
            self.train(frame.set_index("timestamp").rename_axis(None), "recommender")
        for column, message in (
            (times.dt.strftime("%d%m%Y").astype(int), "end in the year"),
            ((frame.index + 1.7e9).astype("float32"), "last digits"),
        ):
            with self.assertRaisesRegex(congru.UsageError, message):
                self.train(frame.assign(timestamp=column), "recommender")
        with self.assertRaisesRegex(congru.UsageError, "has lost its last digits"):
            self.train(frame.assign(user_id=frame.user_id + 1e18), "recommender")

    def test_no_column_of_a_dataframe_is_kept_and_the_same_call_resumes(self):
        frame = frame_of("classifier").assign(email="someone@example.org", things=object())
        run = self.train(frame, "classifier")
        self.assertEqual([path for path in run.rglob("*") if path.is_file() and b"someone" in path.read_bytes()], [])
        congru.train(frame, "classifier", run, BRIEFLY | {"train.steps": 5}, quiet=True)
        self.assertEqual(
            (run / "model.safetensors").read_bytes(), self.weights(frame, "classifier", **{"train.steps": 5})[0]
        )
        with self.assertRaisesRegex(congru.UsageError, "differs"):
            congru.train(frame[1:], "classifier", run, BRIEFLY | {"train.steps": 6}, quiet=True)

    def test_questions_may_have_lists_of_answers(self):
        rows = frame_of("reader").to_dict("records")
        nested = [
            {**row, "answers": {"text": [row.pop("answer")], "answer_start": [len(row["context"])]}} for row in rows
        ]
        for row in nested:
            del row["answer"]
        (self.folder / "table.jsonl").write_text("\n".join(map(json.dumps, nested)))
        self.assertEqual(
            self.weights(self.parquet(pa.Table.from_pylist(nested)), "reader"),
            self.weights(self.folder / "table.jsonl", "reader"),
        )

    def test_eval_and_predict_read_parquet(self):
        frame = frame_of("classifier")
        run = self.train(frame, "classifier")
        self.assertEqual(congru.evaluate(run, self.parquet(frame), quiet=True), congru.evaluate(run, frame, quiet=True))
        texts = ["wört1, wört2", "wört3"]
        table = {
            "who": [{"name": "=A1"}, None],
            "text": texts,
            "tags": [[1, 2], []],
            "day": [datetime.date(2024, 3, 25), None],
            "key": [b"\xff\x00", b"a"],
        }
        rows = list(csv.reader(io.StringIO(self.program("predict", run, self.parquet(table)))))
        labels = [answer.text for answer in congru.Predictor(run).predict(texts)]
        self.assertEqual(rows[0], ["who.name", "text", "tags", "day", "key", "prediction", "probability"])
        self.assertEqual(
            [row[:6] for row in rows[1:]],
            [["'=A1", texts[0], "[1, 2]", "2024-03-25", "ff00", labels[0]], ["", texts[1], "[]", "", "a", labels[1]]],
        )

    def test_what_is_wrong_names_the_file_and_the_row(self):
        for table, message in (
            ({"text": ["a", "b"], "label": ["x", None]}, "table.parquet:2: the label is missing"),
            ({"text": ["a", "b"], "label": [1.0, float("nan")]}, "table.parquet:2: the label is missing"),
            ({"text": ["a", "b"], "label": [["x"], ["y"]]}, 'table.parquet:1: "label" is a list'),
            ({"text": ["a" * 2**21], "label": ["x"]}, "table.parquet:1: .* longer than 1 MiB"),
            ({"words": ["a"], "label": ["x"]}, "data.columns.text=NAME"),
        ):
            with self.assertRaisesRegex(congru.UsageError, message):
                self.train(self.parquet(table), "classifier")

    def test_a_damaged_file_is_read_rightly_or_refused_by_name(self):
        path = self.parquet(frame_of("classifier"), write_page_checksum=True, row_group_size=100)
        whole = path.read_bytes()
        expected = self.weights(path, "classifier")
        pages = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
        draw = random.Random(1)
        refused = 0
        for at in draw.sample(range(pages), 30):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :] if at % 5 else whole[:at])
            try:
                self.assertEqual(self.weights(path, "classifier"), expected, at)
            except congru.UsageError as error:
                self.assertIn("table.parquet", str(error))
                refused += 1
        self.assertGreater(refused, 20)


if __name__ == "__main__":
    unittest.main()
