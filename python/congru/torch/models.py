"""The built-in models as PyTorch modules, under the parameter names of their run folders."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from congru.torch.base import GRU, RunModule, read_sequences
from congru.torch.reader import Reader

END = 1  # The id of <eos>.


class Model(RunModule):
    """The base of the kinds that predict classes. Ids are [batch, time], and `lengths` leaves out their padding."""

    def __init__(self, run: Path, spec: dict[str, Any], features: int, bidirectional: bool = False) -> None:
        super().__init__(run, spec)
        embedded = self.vocabulary.get("target") or self.vocabulary["tokens"]
        self.embedding = nn.Embedding(len(embedded), spec["embedding"])
        self.gru = _gru(spec, spec["hidden"], bidirectional)
        self.output = nn.Linear(features, len(self.vocabulary.get("labels", embedded)))
        if spec["tied"]:
            self.output.weight = self.embedding.weight

    def encode(self, text: str) -> Tensor:
        """The ids of a text, as Congru splits it, with <eos> at the end. They are on the model's device."""
        return self._encode(text, False)

    def _encode(self, text: str, target: bool) -> Tensor:
        return self._tensor([*self.tokens().encode(text, target), END])


class NextToken(Model):
    """A language model or a recommender. A language model's text begins with <eos>."""

    def __init__(self, run: Path, spec: dict[str, Any]) -> None:
        super().__init__(run, spec, spec["hidden"])

    def forward(self, ids: Tensor) -> Tensor:
        """The logits of what follows each id, as [batch, time, classes]."""
        logits: Tensor = self.output(self.dropout(self.gru(self.dropout(self.embedding(ids)))[0]))
        return logits


class Residual(nn.Module):
    """Adds the last item's vector to the GRU's state, and then what a gated layer makes of the sum."""

    def __init__(self, spec: dict[str, Any]) -> None:
        super().__init__()
        self.up = nn.Linear(spec["hidden"], spec["residual"])
        self.gate = nn.Linear(spec["hidden"], spec["residual"])
        self.down = nn.Linear(spec["residual"], spec["hidden"])
        self.dropout = nn.Dropout(spec["dropout"])
        self.adds_items = spec["embedding"] == spec["hidden"]

    def forward(self, states: Tensor, items: Tensor) -> Tensor:
        total = states + 2 * items if self.adds_items else states
        result: Tensor = total + self.down(self.dropout(self.up(total) * self.gate(total).sigmoid()))
        return result


class Recommender(NextToken):
    def __init__(self, run: Path, spec: dict[str, Any]) -> None:
        super().__init__(run, spec)
        self.residual = Residual(spec) if spec.get("residual") else None
        self._ids = {item: place for place, item in enumerate(self.vocabulary["tokens"])}

    def encode(self, text: str | Iterable[object]) -> Tensor:
        """The ids of a session's items, in a list or with spaces between them."""
        items = text.split() if isinstance(text, str) else text
        return self._tensor([self._ids.get(str(item), 0) for item in items])

    def forward(self, ids: Tensor) -> Tensor:
        """The logits of what follows each id, as [batch, time, classes]."""
        items = self.dropout(self.embedding(ids))
        states = self.gru(items)[0]
        logits: Tensor = self.output(self.dropout(states if self.residual is None else self.residual(states, items)))
        return logits


class Classifier(Model):
    def __init__(self, run: Path, spec: dict[str, Any]) -> None:
        bag = spec.get("bag", 0)
        super().__init__(run, spec, spec["hidden"] * (1 + spec["bidirectional"]) + bag, spec["bidirectional"])
        self.bag = nn.Embedding(self.embedding.num_embeddings, bag) if bag else None

    def forward(self, ids: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The logits of the labels, as [batch, labels]."""
        states = read_sequences(self.gru, self.dropout(self.embedding(ids)), lengths, -torch.inf)
        features = states.amax(1)
        if self.bag is not None:
            real = states[..., :1].isfinite().to(states.dtype)
            features = torch.cat([0.4 * features, (self.dropout(self.bag(ids)) * real).sum(1) / real.sum(1)], 1)
        logits: Tensor = self.output(self.dropout(features))
        return logits


class Translator(Model):
    def __init__(self, run: Path, spec: dict[str, Any]) -> None:
        super().__init__(run, spec, spec["embedding"])
        hidden = spec["hidden"]
        self.source_embedding = nn.Embedding(len(self.vocabulary["source"]), spec["embedding"])
        self.encoder = _gru(spec, hidden // (1 + spec["bidirectional"]), spec["bidirectional"])
        self.bridge = nn.Linear(hidden, hidden)
        self.key = nn.Linear(hidden, hidden, bias=False)
        self.combine = nn.Linear(2 * hidden, spec["embedding"])

    def encode_target(self, text: str) -> Tensor:
        """As `encode`, for the target's side."""
        return self._encode(text, True)

    def forward(self, source: Tensor, target: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The logits of each id of `target`, from the source and the ids before it. `lengths` are the source's."""
        memory = read_sequences(self.encoder, self.dropout(self.source_embedding(source)), lengths, 0)
        mean = memory.mean(1) if lengths is None else memory.sum(1) / lengths.to(memory)[:, None]
        start = self.bridge(mean).tanh().repeat(self.gru.num_layers, 1, 1)
        fed = torch.cat([torch.full_like(target[:, :1], END), target[:, :-1]], 1)
        states = self.gru(self.dropout(self.embedding(fed)), start)[0]
        scores = states @ self.key(memory).transpose(1, 2)
        if lengths is not None:
            padding = torch.arange(source.shape[1], device=source.device) >= lengths.to(source.device)[:, None, None]
            scores = scores.masked_fill(padding, -torch.inf)
        features = self.combine(torch.cat([states, scores.softmax(2) @ memory], 2)).tanh()
        logits: Tensor = self.output(self.dropout(features))
        return logits


def _gru(spec: dict[str, Any], hidden: int, bidirectional: bool) -> GRU:
    between_layers = spec["dropout"] if spec["layers"] > 1 else 0
    return GRU(
        spec["embedding"], hidden, spec["layers"], batch_first=True, dropout=between_layers, bidirectional=bidirectional
    )


def load(run: str | os.PathLike[str]) -> Any:
    """The model of a finished run, in evaluation mode and on the default device, to extend or to export to ONNX."""
    folder = Path(run)
    if not (folder / "model.safetensors").exists():
        raise FileNotFoundError(f"{folder} has no model.safetensors; name the folder of a finished run")
    spec = tomllib.loads((folder / "job.toml").read_text(encoding="utf-8"))["model"]
    kinds = {
        "language": NextToken,
        "classifier": Classifier,
        "recommender": Recommender,
        "translator": Translator,
        "reader": Reader,
    }
    make: Any = kinds[spec["kind"]]
    model: RunModule = make(folder.absolute(), spec)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    model.load_state_dict(({"output.weight": weights["embedding.weight"]} if spec["tied"] else {}) | weights)
    return model.eval()
