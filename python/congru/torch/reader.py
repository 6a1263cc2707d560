"""The reader as a PyTorch module."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from congru.torch.base import GRU, RunModule, read_sequences

MOST_LETTERS = 16


class Texts(NamedTuple):
    """Passages or questions, as `Reader.encode_pairs` makes them."""

    words: Tensor  # [batch, time]
    letters: Tensor  # [batch, time, 16], with -1 after each word's last.
    flags: Tensor  # [batch, time, 2]: whether the other text has the word as it is written, and in any letter case.
    lengths: Tensor

    def padding(self) -> Tensor:
        return torch.arange(self.words.shape[1], device=self.words.device) >= self.lengths[:, None]


def _both_ways(inputs: int, hidden: int) -> GRU:
    return GRU(inputs, hidden, batch_first=True, bidirectional=True)


class _GatedAttention(nn.Module):
    def __init__(self, width: int, hidden: int, rate: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(rate)
        self.query = nn.Linear(width, hidden, bias=False)
        self.key = nn.Linear(width, hidden, bias=False)
        self.gate = nn.Linear(2 * width, 2 * width, bias=False)
        self.gru = _both_ways(2 * width, hidden)

    def forward(self, states: Tensor, own: Texts, memory: Tensor, other: Texts) -> Tensor:
        read = nn.functional.scaled_dot_product_attention(
            self.query(self.dropout(states)).relu(),
            self.key(self.dropout(memory)).relu(),
            memory,
            ~other.padding()[:, None],
        )
        both = self.dropout(torch.cat([states, read], 2))
        return read_sequences(self.gru, both * torch.sigmoid(self.gate(both)), own.lengths, 0)


class _Pointer(nn.Module):
    def __init__(self, hidden: int, has_state: bool) -> None:
        super().__init__()
        self.memory = nn.Linear(2 * hidden, hidden)
        self.score = nn.Linear(hidden, 1, bias=False)
        if has_state:
            self.state = nn.Linear(2 * hidden, hidden, bias=False)

    def forward(self, memory: Tensor, texts: Texts, state: Tensor | None = None) -> Tensor:
        keys = self.memory(memory) if state is None else self.memory(memory) + self.state(state).unsqueeze(1)
        scores: Tensor = self.score(torch.tanh(keys)).squeeze(2)
        return scores.masked_fill(texts.padding(), -torch.inf)


def _mean_under(scores: Tensor, memory: Tensor) -> Tensor:
    return torch.einsum("bt,btf->bf", scores.softmax(1), memory)


class Reader(RunModule):
    """`first, last = model(*model.encode_pairs([(passage, question), ...]))`"""

    def __init__(self, run: Path, spec: dict[str, Any]) -> None:
        super().__init__(run, spec)
        hidden, letter_width, letter_hidden = spec["hidden"], spec["character_embedding"], spec["character_hidden"]
        self._letter_ids = {letter: place for place, letter in enumerate(self.vocabulary["characters"])}
        self.embedding = nn.Embedding(len(self.vocabulary["tokens"]), spec["embedding"])
        self.character_embedding = nn.Embedding(len(self._letter_ids), letter_width)
        self.character_gru = _both_ways(letter_width, letter_hidden)
        first_width = spec["embedding"] + 2 * letter_hidden + 2
        self.encoder = nn.ModuleList(
            _both_ways(2 * hidden if at else first_width, hidden) for at in range(spec["layers"])
        )
        self.match = _GatedAttention(2 * hidden * spec["layers"], hidden, spec["dropout"])
        self.self_match = _GatedAttention(2 * hidden, hidden, spec["dropout"])
        self.summary = _Pointer(hidden, has_state=False)
        self.pointer = _Pointer(hidden, has_state=True)
        self.pointer_gru = GRU(2 * hidden, 2 * hidden)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where each word starts and ends, as Congru splits the text."""
        return [(start, start + len(word)) for word, _, start in self.tokens().words(text)]

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> tuple[Texts, Texts]:
        """The passages and the questions of these pairs, on the model's device."""
        passages, questions = ([self.tokens().words(text) for text in side] for side in zip(*pairs, strict=True))
        device = next(self.parameters()).device
        with torch.device("cpu"):  # A GPU gets each part in one copy.
            both = self._texts(passages, questions), self._texts(questions, passages)
        first, second = (Texts(*(part.to(device) for part in texts)) for texts in both)
        return first, second

    def _texts(self, own: list[list[tuple[str, int, int]]], others: list[list[tuple[str, int, int]]]) -> Texts:
        def letters_of(word: str) -> list[int]:
            return ([self._letter_ids.get(letter, 0) for letter in word] + [-1] * MOST_LETTERS)[:MOST_LETTERS]

        ids, letters, flags = [], [], []
        for words, other in zip(own, others, strict=True):
            written = {word for word, _, _ in other}
            any_case = {word.lower() for word in written}
            ids.append(torch.tensor([number for _, number, _ in words]))
            letters.append(torch.tensor([letters_of(word) for word, _, _ in words]))
            flags.append(torch.tensor([[word in written, word.lower() in any_case] for word, _, _ in words]).float())
        lengths = torch.tensor([len(words) for words in own])
        return Texts(pad_sequence(ids, True), pad_sequence(letters, True, -1), pad_sequence(flags, True), lengths)

    def _layers_over(self, texts: Texts) -> list[Tensor]:
        letters = texts.letters.flatten(0, 1)
        counts = (letters >= 0).sum(1).clamp(min=1).cpu()
        packed = pack_padded_sequence(self.character_embedding(letters.clamp(min=0)), counts, True, False)
        spelt = self.character_gru(packed)[1].transpose(0, 1).reshape(*texts.words.shape, -1)
        inputs = torch.cat([self.dropout(torch.cat([self.embedding(texts.words), spelt], 2)), texts.flags], 2)
        layers: list[Tensor] = []
        for gru in self.encoder:
            layers.append(read_sequences(gru, self.dropout(layers[-1]) if layers else inputs, texts.lengths, 0))
        return layers

    def forward(self, passages: Texts, questions: Texts) -> tuple[Tensor, Tensor]:
        """The logits of each word of the passage as the answer's first, and as its last: [batch, time] each."""
        asked = self._layers_over(questions)
        matched = self.match(torch.cat(self._layers_over(passages), 2), passages, torch.cat(asked, 2), questions)
        memory = self.dropout(self.self_match(matched, passages, matched, passages))
        top = self.dropout(asked[-1])
        state = _mean_under(self.summary(top, questions), top)
        first = self.pointer(memory, passages, state)
        state = self.pointer_gru(_mean_under(first, memory)[None], state[None])[1][0]
        return first, self.pointer(memory, passages, state)
