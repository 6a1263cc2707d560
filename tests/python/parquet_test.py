"""congru.data.Parquet, against pyarrow's own reading of the same files."""

import contextlib
import datetime
import decimal
import math
import os
import random
import shutil
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy
import pyarrow
import pyarrow.parquet
import torch

import congru
import congru.torch
from congru.data import DataError, Parquet, epoch, hash_text


def write(path, options=None, **columns):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **options or {})


def rows_of(batch):
    columns = []
    for column in batch.values():
        is_list = isinstance(column, tuple)
        parts = numpy.split(numpy.asarray(column[0]), numpy.asarray(column[1][1:])) if is_list else column
        columns.append([part.tolist() for part in parts])
    return list(zip(*columns, strict=True))


def train(data, size, until=None, seed=1, **options):
    optimizer, rows = congru.torch.Optimizer(torch.nn.Linear(1, 1), congru.SGD(), seed=seed), []
    for batch in optimizer.batches(data, size, **options):
        if optimizer.store.steps_done() == until:
            break
        rows += rows_of(batch)
        optimizer.step()
    optimizer.close()
    return rows


class Files(unittest.TestCase):
    def setUp(self):
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def test_any_files_give_each_row_once_from_any_place(self):
        for seed in range(30):
            draw, expected = random.Random(seed), []
            for part in range(draw.randint(1, 4)):
                ids = range(len(expected), len(expected) + draw.choice([0, 1, 50, 300]) + (part == 0))
                seen = [draw.choice([None, [], [at], [at, None, 7]]) for at in ids]
                words = [draw.choice([None, "", "é", str(at)]) for at in ids]
                text = pyarrow.array(words, draw.choice([pyarrow.string(), pyarrow.large_string()]))
                write(
                    f"{seed}/{part}.parquet",
                    {"row_group_size": draw.choice([1, 7, 100, 999]), "compression": draw.choice(["none", "zstd"])},
                    id=pyarrow.array(ids, pyarrow.int32()),
                    seen=pyarrow.array(seen, draw.choice([pyarrow.list_, pyarrow.large_list])(pyarrow.int64())),
                    word=text.dictionary_encode() if draw.random() < 0.3 else text,
                    tags=pyarrow.array([[word] * 2 for word in words], pyarrow.list_(pyarrow.string())),
                )
                for at, own, word in zip(ids, seen, words, strict=True):
                    own = [-1 if item is None else item for item in own or []]
                    expected.append((at, own, hash_text(word), [hash_text(word)] * 2))
            with self.subTest(seed), mock.patch.object(epoch, "_WINDOW_ROWS", draw.choice([5, 64, 10**6])):
                data, size = Parquet(str(seed), hashed=["word", "tags"]), draw.randint(1, 40)
                self.assertEqual(train(data, size, shuffle=False, slices=3), expected)
                self.assertEqual(rows_of(data[-3:]), expected[-3:])
                self.assertEqual(sorted(whole := train(data, size)), expected)
                options = {"folder": f"run{seed}", "slices": 2}
                self.assertEqual(train(data, size, draw.randint(0, 9), **options) + train(data, size, **options), whole)

    def test_shuffling_mixes_row_groups_and_their_rows(self):
        write("a.parquet", {"row_group_size": 1000}, id=range(40_000))
        with mock.patch.object(epoch, "_WINDOW_ROWS", 2000):
            first, other = ([at for (at,) in train(Parquet("a.parquet"), 500, 1, seed)] for seed in (1, 2))
        self.assertEqual(len({at // 1000 for at in first}), 4)
        self.assertNotEqual({at // 1000 for at in first}, {at // 1000 for at in other})
        self.assertLess(numpy.mean(numpy.diff(first) == 1), 0.05)

    def test_ids_in_decimals_and_floats_are_exact_or_refused(self):
        ids = [10**18 + 1, 2**63 - 1, None]
        columns = {"exact": pyarrow.array(ids, pyarrow.decimal128(38, 2)), "real": [1.0, None, math.nan]}
        write("a.parquet", **columns, half=[decimal.Decimal("10000000000000000.5")] * 3, vast=[1e300, 0.5, 0])
        data = Parquet("a.parquet", list(columns), dtypes=dict.fromkeys(columns, "int64"), fill={"real": ids[0]})
        self.assertEqual(rows_of(data[:]), [(ids[0], 1), (ids[1], ids[0]), (-1, ids[0])])
        with self.assertRaisesRegex(DataError, "not whole"):
            Parquet("a.parquet", ["half"], dtypes={"half": "int64"})[:]
        with self.assertRaisesRegex(DataError, "too large for float32"):
            Parquet("a.parquet", ["vast"])[:]

    def test_types_and_nulls(self):
        write(
            "a.parquet",
            small=pyarrow.array([3, None], pyarrow.uint8()),
            huge=pyarrow.array([2**64 - 2, 2**53 + 1], pyarrow.uint64()),
            real=[0.5, None],
            price=[decimal.Decimal("1.25"), None],
            clicked=[True, None],
            day=[datetime.date(1970, 1, 3), None],
            vector=pyarrow.array([[1, 2], [3, None]], pyarrow.list_(pyarrow.float32(), 2)),
        )
        batch = Parquet("a.parquet", fill={"price": 0, "clicked": False, "vector": 9})[:]
        self.assertTrue(math.isnan(batch.pop("real")[1]))
        self.assertEqual(rows_of(batch), [(3, -2, 1.25, True, 2, [1, 2]), (-1, 2**53 + 1, 0, False, -1, [3, 9])])
        self.assertEqual([str(one.dtype) for one in batch.values()], "int64 int64 float32 bool int64 float32".split())
        self.assertRaisesRegex(DataError, 'a.parquet: the column "clicked" has nulls', lambda: Parquet("a.parquet")[0])

    def test_ids_that_pandas_has_made_floats_stay_apart(self):
        write("a.parquet", id=[123456789.0, None, 123456790.0], price=[1e30, math.nan, 0.1], word=["a", None, "b"])
        options = {"hashed": ["word"], "fill": {"price": 2, "word": "a"}}
        self.assertRaisesRegex(DataError, '"id" has whole numbers', lambda: Parquet("a.parquet", **options)[0])
        batch = Parquet("a.parquet", dtypes={"id": "int64"}, **options)[:]
        self.assertEqual(batch["id"].tolist(), [123456789, -1, 123456790])
        self.assertEqual((batch["price"][1], batch["word"][1]), (2, hash_text("a")))

    def test_a_text_has_the_same_id_in_every_release(self):
        # XXH3's published value for no bytes is 2d06800538d394c2.
        self.assertEqual(hash_text(["", None]).tolist(), [0x2D06800538D394C2 >> 1, -1])
        self.assertEqual([hash_text("é"), hash_text("é".encode())], [8919947510432695897] * 2)

    def test_what_spark_leaves_beside_the_data_is_passed_over(self):
        write("day/hour=1/part-0.parquet", id=[1], seen=pyarrow.array([None]))
        write("day/hour=2/part-0.parquet", id=[2], seen=[[5]])
        write("day/_temporary/part-1.parquet", id=[3])
        for name in ("_SUCCESS", ".part-0.parquet.crc"):
            Path("day", name).touch()
        self.assertEqual(rows_of(Parquet("day")[:]), [(1, []), (2, [5])])
        self.assertEqual(Parquet("day/*").files, Parquet("day/**/*.parquet").files)

    def test_an_error_names_the_file(self):
        write("a.parquet", id=range(9), word=["a"] * 9)
        write("other.parquet", id=[0.5], word=["a"])
        write("lacks.parquet", ID=[1], word=["a"])
        write("more.parquet", id=[1], word=["a"], extra=[1])
        Path("cut.parquet").write_bytes(Path("a.parquet").read_bytes()[:-9])
        for name, words in {
            "other": '"id" is double, but int64',
            "lacks": 'no column "id"; did you mean "ID"',
            "more": '"extra" is not in',
            "cut": "cannot be read as Parquet",
            "a": "named twice",
        }.items():
            self.assertRaisesRegex(
                DataError, f"{name}.parquet.*{words}", Parquet, ["a.parquet", f"{name}.parquet"], hashed="word"
            )
        self.assertRaisesRegex(DataError, r'a.parquet.*hashed=\["word"\]', Parquet, "a.parquet")
        self.assertRaisesRegex(DataError, "no Parquet file at b\\*", Parquet, "b*")

    def test_a_damaged_page_names_its_file(self):
        write(
            "a.parquet", {"write_page_checksum": True, "use_dictionary": False, "compression": "none"}, id=range(9999)
        )
        with open("a.parquet", "r+b") as file:
            os.pwrite(file.fileno(), b"damage", 5000)
        self.assertRaisesRegex(DataError, "a.parquet cannot be read", train, Parquet("a.parquet"), 100)

    def test_data_may_move_under_a_resume_but_not_change(self):
        for part in "ab":
            write(f"day/{part}.parquet", id=range(50))
        train(Parquet("day"), 10, 3, folder="run")
        shutil.copytree("day", "copy")
        self.assertEqual(len(train(Parquet("copy/*.parquet"), 10, 5, folder="run")), 20)
        opened = Parquet("day")
        write("day/b.parquet", id=range(49, -1, -1))
        self.assertRaisesRegex(DataError, "b.parquet has changed", train, opened, 10)
        self.assertRaisesRegex(
            congru.StoreError, 'has changed: the file "b.parquet"', train, Parquet("day"), 10, folder="run"
        )


if __name__ == "__main__":
    unittest.main()
