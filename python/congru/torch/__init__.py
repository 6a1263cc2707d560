"""Trains your own PyTorch model against Congru's servers, and loads the built-in models into PyTorch."""

from congru.torch.models import load
from congru.torch.optimizer import Optimizer
from congru.torch.porting import convert, to_torch
from congru.torch.restoring import restore
from congru.torch.tables import Embedding, EmbeddingBag, EmbeddingBagCollection

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingBagCollection", "Optimizer", "convert", "load", "restore", "to_torch"]
