"""Congru: parameter servers for your own models, and GRU models that are ready to train.

`congru.torch` is the only part that needs PyTorch.
"""

import importlib
from types import ModuleType

from congru._core import PeerLost, StoreError
from congru._core import version as __version__
from congru._program import RunError, UsageError
from congru.predictor import Choice, Prediction, Predictor, Span
from congru.rules import SGD, Adadelta, Adagrad, Adam, AdamW, Add, Assign, RowWiseAdagrad, Rule
from congru.saved import SavedModel
from congru.store import Store
from congru.training import Run, evaluate, train

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Add",
    "Assign",
    "Choice",
    "PeerLost",
    "Prediction",
    "Predictor",
    "RowWiseAdagrad",
    "Rule",
    "Run",
    "RunError",
    "SavedModel",
    "Span",
    "Store",
    "StoreError",
    "UsageError",
    "__version__",
    "evaluate",
    "train",
]


def __getattr__(name: str) -> ModuleType:
    """These two need other packages, so they are imported only when they are used."""
    if name not in ("data", "torch"):
        raise AttributeError(f"module 'congru' has no attribute {name!r}")
    return importlib.import_module(f"congru.{name}")
