"""Writes a job of jobs/ into a folder, with its data made from a seed: workloads.py FOLDER NAME"""

import json
import random
import re
import string
import sys
from pathlib import Path

JOBS = Path(__file__).resolve().with_name("jobs")
UNTIMED_STEPS = 5
# The different tokens and all tokens of each job's text.
TEXTS = {
    "char": (63, 1_000_000),
    "word": (10_000, 1_000_000),
    "sparse": (10**6, 5 * 10**6),
    "links": (72, 100_000),
    "rows": (100_000, 10**6),
    "wide": (10_000, 2 * 10**6),
    "large": (32_000, 5 * 10**6),
}
TINY = {"embedding": 8, "hidden": 8, "layers": 1, "character_hidden": 4, "samples": 8, "batch": 2, "length": 8}


def zipf(draw, words):
    return int((words + 1) ** draw.random()) - 1


def write_text(path, words, tokens):
    """Each word at least once, and otherwise with Zipf's counts."""
    draw = random.Random(1)
    stream = [*range(words), *(zipf(draw, words) for _ in range(tokens - words))]
    draw.shuffle(stream)
    spelt = [chr(ord("0") + word) for word in stream] if path.stem == "char" else [f"w{word} " for word in stream]
    path.write_text("".join("".join(spelt[first : first + 50]) + "\n" for first in range(0, tokens, 50)))


def write_questions(path, count, longest):
    """As in SQuAD, the median passage has a third of the longest one's words, and a question has about eleven."""
    draw = random.Random(1)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 12))) for _ in range(50_000)]
    records = []
    for _ in range(count):
        length = min(longest, max(4, round(longest / 3 * draw.lognormvariate(0, 0.38))))
        passage = [words[zipf(draw, len(words))] for _ in range(length)]
        first = draw.randrange(length - 2)
        start = sum(len(word) + 1 for word in passage[:first])
        answers = {"text": [" ".join(passage[first : first + draw.randint(1, 3)])], "answer_start": [start]}
        question = draw.choices(passage, k=min(longest, round(11 * draw.lognormvariate(0, 0.3))))
        records.append({"context": " ".join(passage), "question": " ".join(question), "answers": answers})
    path.write_text(json.dumps(records))


def write_job(folder, name, tiny=False):
    """Data that is there already is kept, so tiny jobs need a folder of their own."""
    folder.mkdir(parents=True, exist_ok=True)
    job, text = folder / f"{name}.toml", (JOBS / f"{name}.toml").read_text()
    for key, value in TINY.items() if tiny else ():
        text = re.sub(f"(?m)^{key} = [1-9].*", f"{key} = {value}", text)
    job.write_text(text)
    data = folder / re.search('(?m)^train = "(.*)"', text)[1]
    if data.exists():
        return job
    if name == "reader":
        write_questions(data, *((8, TINY["length"]) if tiny else (60 * 32, 400)))
    else:
        write_text(data, *((21, 500) if tiny else TEXTS[name]))
    return job


if __name__ == "__main__":
    print(write_job(Path(sys.argv[1]), sys.argv[2]))
