"""The reader of `congru.torch`, made fit for CUDA graphs.

Its GRUs read the padding too, which spares it packed sequences, whose lengths a graph would fix. Like Congru, it
batches passages of similar length, and spells each different word of a batch once.
"""

import functools
import json
import random
import tempfile
from pathlib import Path

import torch
from torch.nn import functional

from congru.torch import reader

reader.read_sequences = lambda gru, inputs, _lengths, _padding: gru(inputs)[0]


def padded(rows, multiple):
    longest = -(-max(map(len, rows)) // multiple) * multiple
    return torch.tensor([row + [0] * (longest - len(row)) for row in rows])


def batch_of(records, numbers):
    """The different words and their letters; for passages and questions their places, flags and lengths; answers."""
    passages, questions = ([record[key].split() for record in records] for key in ("context", "question"))
    words = sorted({word for text in passages + questions for word in text})
    places = {word: place for place, word in enumerate(words)}
    words += words[:1] * (-len(words) % 256)
    letters = padded([[ord(letter) - ord("a") + 1 for letter in word] for word in words], 4)
    batch = [torch.tensor([numbers[word] for word in words]), letters]
    for texts, others in ((passages, questions), (questions, passages)):
        found = [[word in other for word in text] for text, other in zip(texts, map(set, others), strict=True)]
        flags = padded(found, 8).float()[:, :, None].repeat(1, 1, 2)
        lengths = torch.tensor([len(text) for text in texts])
        batch += [padded([[places[word] for word in text] for text in texts], 8), flags, lengths]
    firsts = torch.tensor([record["context"][: record["answers"]["answer_start"][0]].count(" ") for record in records])
    return [*batch, firsts, firsts + torch.tensor([record["answers"]["text"][0].count(" ") for record in records])]


@functools.cache
def read_batches(path, size):
    """One epoch, and the number of different words."""
    records = sorted(json.loads(path.read_text()), key=lambda record: record["context"].count(" "))
    words = sorted({word for record in records for word in record["context"].split()})
    numbers = {word: number for number, word in enumerate(words)}
    batches = [batch_of(records[first : first + size], numbers) for first in range(0, len(records), size)]
    random.Random(1).shuffle(batches)
    return batches, len(words)


class Reader(reader.Reader):
    def __init__(self, model, words):
        with tempfile.TemporaryDirectory() as run:
            Path(run, "vocab.json").write_text(json.dumps({"tokens": [*range(words)], "characters": [*range(27)]}))
            super().__init__(Path(run), model)
        for name in model["frozen"]:
            self.get_parameter(name).requires_grad_(False)

    def _layers_over(self, texts):
        """`letters` holds the description of each different word, and `words` holds places among them."""
        inputs = torch.cat([self.dropout(functional.embedding(texts.words, texts.letters)), texts.flags], 2)
        layers = []
        for gru in self.encoder:
            layers.append(gru(self.dropout(layers[-1]) if layers else inputs)[0])
        return layers

    def forward(self, words, letters, *rest):
        spelt = self.character_gru(self.character_embedding(letters))[1]
        described = torch.cat([self.embedding(words), *spelt.float()], 1)
        texts = (reader.Texts(places, described, flags, lengths) for places, flags, lengths in (rest[:3], rest[3:6]))
        return sum(map(functional.cross_entropy, super().forward(*texts), rest[6:])) / 2
