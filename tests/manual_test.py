"""The manual as a newcomer follows it. Blocks marked `console` are run, and must print what they show."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["CONGRU"]).parent
PATH_OF_A_NEWCOMER = ("training", "predicting", "pytorch", "serving", "gpus", "clusters", "troubleshooting")
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def without_numbers(text):
    """They depend on the processor."""
    return re.sub(r"-?\d[\d,.]*\d|\d", "N", text)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Manual(unittest.TestCase):
    def follow(self, *pages):
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        for name, target in (("examples", ROOT / "examples"), ("build", BUILD)):
            (folder / name).symlink_to(target)
        for page in pages:
            blocks = BLOCK.findall(page.read_text())
            self.assertIn("console", dict(blocks), page)
            for language, text in blocks:
                if named := re.match(r"# (\w+\.py)\n", text):
                    (folder / named[1]).write_text(text)
                for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
                    self.expect_output(folder, *session.splitlines())

    def expect_output(self, folder, command, *shown):
        programs = f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": {**os.environ, "PATH": programs}}
        ended = subprocess.run(command, shell=True, cwd=folder, text=True, **options)
        refused = bool(shown) and shown[0].startswith("error:")
        self.assertEqual(ended.returncode != 0, refused, f"{command}\n{ended.stdout}")
        for line in set(shown) - {"", "..."}:
            self.assertIn(without_numbers(line), without_numbers(ended.stdout).splitlines(), command)

    def test_the_readme(self):
        self.follow(ROOT / "README.md")

    def test_the_path_of_a_newcomer(self):
        has_package = (BUILD / "python" / "congru").exists()
        self.follow(*(ROOT / "docs" / f"{name}.md" for name in PATH_OF_A_NEWCOMER if has_package or name != "pytorch"))

    def test_every_link_leads_somewhere(self):
        broken = []
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
            for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", page.read_text())):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors_in(target)):
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual(broken, [])


if __name__ == "__main__":
    unittest.main()
