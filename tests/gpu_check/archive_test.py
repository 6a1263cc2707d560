"""The archive works outside the checkout, and without a network."""

import contextlib
import io
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import pack
from support import BUILD, GPU_CHECK, ROOT, CheckTest

ON_LOOPBACK = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec"]
IMPORTS_MODULE = """import importlib.machinery as m, importlib.util as u, sys
print(u.module_from_spec(m.PathFinder.find_spec("_core", sys.argv[1:])).__file__)"""


def isolated(preparation=":"):
    """A prefix for a command, which is empty where this user can make no namespaces."""
    prefix = [*ON_LOOPBACK, f'ip link set lo up; {preparation}; exec "$@"', "sh"]
    if shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
        return prefix
    print("There are no namespaces here, so the network and the checkout stay in reach.")
    return []


class Archive(CheckTest):
    @classmethod
    def setUpClass(cls):
        folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, folder)
        cls.archive, cls.top = folder / "check.tar.gz", folder / "congru-gpu-check"
        subprocess.run([GPU_CHECK, "--built", BUILD, "--pack", cls.archive], check=True)
        subprocess.run(["tar", "-xzf", cls.archive, "-C", folder], check=True)

    def test_the_programs_need_nothing_of_the_checkout(self):
        parts = ("nccl", "predicting", "reviews")
        ended = self.check(*isolated(f"mount -t tmpfs none '{ROOT}'"), self.top / "gpu-check", "--emulated=2", *parts)
        self.assertEqual(ended, (0, dict.fromkeys(parts, "PASSED")))

    def test_the_package_and_the_peers_run_and_give_no_speed(self):
        python = {"TORCH_PYTHON": str(BUILD / "torch/bin/python"), "PYTHONPATH": ""}
        ended = self.check(*isolated(), self.top / "gpu-check", "--emulated=1", "gru", "clicks", **python)
        self.assertEqual(ended, (0, {"gru": "PASSED", "clicks": "PASSED"}))
        self.assertIn("| too wide | ran | none |", self.read("speed.md"))
        self.assertNotRegex(self.read("speed.md"), r"\| \**\d+\.\d")

    def test_the_module_loads_in_the_other_python(self):
        python = shutil.which(ROOT / f"build/python{pack.PYTHON}/bin/python") or shutil.which(f"python{pack.PYTHON}")
        if not python:
            self.skipTest(f"there is no Python {pack.PYTHON}")
        command = [python, "-c", IMPORTS_MODULE, self.top / "build/python/congru"]
        printed = subprocess.check_output(command, env={"LD_LIBRARY_PATH": self.top / "lib"}, text=True)
        self.assertIn(f"_core.cpython-{pack.PYTHON.replace('.', '')}-", printed)

    def test_one_that_is_too_large_is_not_written(self):
        said = io.StringIO()
        small = {"MOST_BYTES": 1 << 20, "add_package": mock.DEFAULT}
        with mock.patch.multiple(pack, **small), contextlib.redirect_stderr(said):
            self.assertEqual(pack.pack(BUILD, self.folder, self.folder / "large.tar.gz"), 1)
        self.assertIn("may have 1", said.getvalue())
        self.assertFalse((self.folder / "large.tar.gz").exists())


if __name__ == "__main__":
    unittest.main()
