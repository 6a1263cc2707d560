"""The click example learns."""

import random
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/clicks.py"


class Example(unittest.TestCase):
    def test_it_finds_which_users_like_which_films(self):
        draw = random.Random(1)
        pairs = [(draw.randrange(50), draw.randrange(80)) for _ in range(4000)]
        lines = [f"{user << 50} {film} {5 if (user + film) % 2 else 1} {at}\n" for at, (user, film) in enumerate(pairs)]
        with tempfile.NamedTemporaryFile("w") as data:
            data.writelines(["user film rating time\n", *lines])
            data.flush()
            printed = subprocess.check_output([sys.executable, EXAMPLE, "--data", data.name], text=True)
        self.assertIn("50 users and 80 films", printed)
        self.assertGreater(float(re.search(r"AUC ([\d.]+)", printed)[1]), 0.99)


if __name__ == "__main__":
    unittest.main()
