"""The tagger of docs/extending.md, in the program that the build has made from that page."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(os.environ["CONGRU"]).with_name("congru_with_tagger")


def table(rows, seed):
    """A word's tag depends on the word after it."""
    draw = random.Random(seed)
    texts = [draw.choices(["fly", "time", "can", "the"], k=draw.randint(1, 6)) for _ in range(rows)]
    tags = [["VERB" if after == "the" else "NOUN" for after in [*words[1:], ""]] for words in texts]
    return "text,tags\n" + "".join(f"{' '.join(a)},{' '.join(b)}\n" for a, b in zip(texts, tags, strict=True))


class Tagger(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        (self.folder / "tagged.csv").write_text(table(300, 1))

    def congru(self, *words, text="", status=0):
        ended = subprocess.run([PROGRAM, *words], cwd=self.folder, input=text, capture_output=True, text=True)
        self.assertEqual(ended.returncode, status, ended.stderr)
        return ended.stderr if status else ended.stdout

    def test_the_page_has_it_in_under_100_lines(self):
        self.assertIn(len((PROGRAM.parent / "tests/tagger.cc").read_text().splitlines()), range(30, 100))

    def test_it_learns_and_gives_the_same_bits_on_a_cluster(self):
        train = ["train", "tagged.csv", "--kind", "tagger", "--set", "train.steps=150", "--set", "train.slices=2"]
        self.congru(*train, "--out", "run")
        self.congru(*train, "--out", "cluster", "--workers", "2", "--servers", "2")
        weights = {(self.folder / run / "model.safetensors").read_bytes() for run in ("run", "cluster")}
        self.assertEqual(len(weights), 1)
        (self.folder / "test.csv").write_text(table(50, 2))
        self.assertGreater(json.loads(self.congru("eval", "run", "test.csv", "--json"))["accuracy"], 0.99)
        self.assertEqual(self.congru("predict", "run", text="fly the fly\ntime\n"), "VERB NOUN NOUN\nNOUN\n")
        self.assertTrue(self.congru("predict", "run", "test.csv").startswith("text,tags,prediction\n"))

    def test_a_missing_tag_is_refused_with_its_line(self):
        (self.folder / "short.csv").write_text("text,tags\nfly,NOUN\nfly the,VERB\n")
        self.assertIn("short.csv:3:", self.congru("train", "short.csv", "--kind", "tagger", status=2))


if __name__ == "__main__":
    unittest.main()
