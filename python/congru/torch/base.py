"""What the built-in models share as PyTorch modules."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from congru import _core


class RunModule(nn.Module):
    """The model of a run folder. `vocabulary` is its vocab.json. Dropout acts in training mode, where Congru has it."""

    def __init__(self, run: Path, spec: dict[str, Any]) -> None:
        super().__init__()
        self._run = run
        self._tokens: _core.Tokens | None = None
        self.vocabulary: dict[str, Any] = json.loads((run / "vocab.json").read_text(encoding="utf-8"))
        self.dropout = nn.Dropout(spec["dropout"])

    def tokens(self) -> _core.Tokens:
        """What splits a text as the run does."""
        self._tokens = self._tokens or _core.Tokens(self._run)
        return self._tokens

    def _tensor(self, values: list[int]) -> Tensor:
        """On the model's device."""
        return torch.tensor(values, dtype=torch.int64, device=next(self.parameters()).device)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_tokens": None}


class GRU(nn.GRU):
    """As nn.GRU, but on a GPU too it has a backward pass in evaluation mode."""

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if self.training or self.weight_hh_l0.is_cpu or not torch.is_grad_enabled():
            return super().forward(input, hx)
        # Only in training mode does cuDNN keep what backward needs. Other threads may be using this module.
        return self._as_plain(training=True, dropout=0.0).forward(input, hx)

    def _as_plain(self, **changes: object) -> nn.GRU:
        plain = object.__new__(nn.GRU)
        plain.__dict__.update(self.__dict__, **changes)
        return plain

    def __prepare_scriptable__(self) -> nn.GRU:
        """TorchScript cannot compile this class's forward."""
        return self._as_plain()


def read_sequences(gru: nn.Module, inputs: Tensor, lengths: Tensor | None, padding: float) -> Tensor:
    """The GRU's outputs, with that value after each row's length."""
    states: Tensor
    if lengths is None:
        states = gru(inputs)[0]
        return states
    packed = nn.utils.rnn.pack_padded_sequence(inputs, lengths.cpu(), batch_first=True, enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(gru(packed)[0], True, padding, inputs.shape[1])[0]
