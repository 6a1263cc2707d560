"""Installs the build that CONGRU is in, moves the result, and uses it as a user would."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["CONGRU"]).parent


def output_of(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


class Installed(unittest.TestCase):
    def test_a_moved_installation_trains_predicts_and_serves_a_project(self):
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
        prefix = (folder / "first").rename(folder / "moved here")
        congru = prefix / "bin/congru"
        self.assertEqual(sorted(os.listdir(prefix / "include/congru")), ["predictor.h", "saved_model.h", "store.h"])
        for binary in (congru, *prefix.glob("lib/*.so")):
            self.assertNotIn(str(BUILD), output_of("readelf", "--dynamic", binary))

        # Only a module that has loaded can name NVIDIA's libraries.
        devices = json.loads(output_of(congru, "devices", "--json"))
        self.assertEqual(bool(devices["libraries"]), (BUILD / "libcongru_cuda.so").exists())

        (folder / "data.csv").write_text("text,label\n" + "a fine day,good\na grim day,bad\n" * 40)
        output_of(congru, "train", "data.csv", "--kind=classifier", "--workers=2", "--device=cpu", cwd=folder)
        self.assertEqual(output_of(congru, "predict", folder / "runs/data", input="so grim\n"), "bad\n")

        project = ("-S", Path(__file__).parent, "-B", folder / "project", "-G", "Ninja")
        output_of("cmake", *project, f"-DCMAKE_PREFIX_PATH={prefix}")
        output_of("cmake", "--build", folder / "project")
        consumer = (folder / "project/consumer", folder / "runs/data", "so fine")
        self.assertEqual(output_of(*consumer), "-2 good\n")
        lines = output_of(congru, "run", "--workers=2", "--", *consumer).splitlines()
        self.assertEqual(sorted(lines), ["[worker/0] -4 good", "[worker/1] -4 good"])

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "this is not Debian or Ubuntu")
    def test_cpack_makes_a_package_that_names_its_libraries(self):
        with tempfile.TemporaryDirectory() as folder:
            output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
            (package,) = Path(folder).glob("congru_*.deb")
            self.assertIn("libzmq5", output_of("dpkg-deb", "--field", package, "Depends"))
            self.assertIn("./usr/bin/congru\n", output_of("dpkg-deb", "--contents", package))


if __name__ == "__main__":
    unittest.main()
