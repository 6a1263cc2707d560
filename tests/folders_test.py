"""Each folder includes only itself and the folders below it, as docs/architecture.md draws them."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = [
    ["base"],
    ["ops"],
    ["job"],
    ["saves"],
    ["comm", "data"],
    ["models"],
    ["scheduler", "server", "worker"],
    ["runtime"],
    ["launch", "library"],
    ["python"],
]


class Folders(unittest.TestCase):
    def test_includes_follow_the_arrows(self):
        below = set()
        for layer in LAYERS:
            for folder in layer:
                sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cc", ".cu", ".cuh")]
                self.assertTrue(sources, folder)
                for path in sources:
                    included = set(re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE))
                    self.assertEqual(included - below - {folder}, set(), path)
            below.update(layer)


if __name__ == "__main__":
    unittest.main()
