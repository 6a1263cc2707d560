"""The shapes in which clicks_peer.py times its model."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Shape:
    tables: int
    rows: int
    width: int
    examples: int  # Of each rank, in a step.
    ids_each: int  # For each example and table.
    hidden: int = 64
    layers: int = 1
    one_by_one: bool = False  # Each table is called by itself, and not through a collection.
    steps: int = 70


SHAPES = {
    "usual": Shape(8, 1_000_000, 32, 2048, 5),
    "criteo": Shape(26, 200_000, 16, 512, 1, one_by_one=True),
    "small": Shape(4, 100_000, 32, 64, 1, one_by_one=True, steps=410),
    "wide": Shape(2, 500_000, 128, 512, 50),
    "many": Shape(200, 20_000, 8, 256, 1),
    "dense": Shape(4, 100_000, 32, 64, 5, hidden=1024, layers=5),
}
