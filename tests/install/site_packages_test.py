"""In site-packages, Congru loads the NVIDIA libraries that pip has put beside it.

The package comes from the file that WHEEL names, or else from the build that CONGRU is in.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

WHEEL = os.environ.get("WHEEL")
CUDA_13 = {"libcudart": "cu13", "libcublas": "cu13", "libcudnn": "cudnn", "libnccl": "nccl"}
CUDA_12 = CUDA_13 | {"libcudart": "cuda_runtime", "libcublas": "cublas"}
PROGRAM = "import congru._program, sys; sys.argv[1:] = ['devices']; congru._program.main()"
MODULE = """
import congru
with open("data.csv", "w") as data:
    data.write("text,label\\n" + "a fine day,good\\na grim day,bad\\n" * 40)
congru.Predictor(congru.train("data.csv", "classifier", settings={"train.steps": 1}, device="cpu", quiet=True))
"""


def install(site):
    if WHEEL:
        zipfile.ZipFile(WHEEL).extractall(site)
        (site / "congru/congru").chmod(0o755)
        return
    build = Path(os.environ["CONGRU"]).parent
    shutil.copytree(build / "python/congru", site / "congru")
    for module in build.glob("libcongru_cuda.so"):
        shutil.copy(module, site / "congru")


class SitePackages(unittest.TestCase):
    def expect_libraries_from(self, layout):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        site = folder / "site-packages"
        install(site)
        module = site / "congru/libcongru_cuda.so"
        # This machine's libraries stand in for pip's. They also stay where they are, as a toolkit's would.
        toolkit = str(Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1] / "lib*")
        folders = ":".join([os.environ.get("LD_LIBRARY_PATH", ""), *map(str, Path("/").glob(toolkit[1:]))])
        linked = subprocess.check_output(["ldd", module], env=os.environ | {"LD_LIBRARY_PATH": folders}, text=True)
        expected = set()
        for name, package in layout.items():
            own = Path(re.search(rf"{name}\.so\S* => (/\S+)", linked)[1])
            expected.add(link := site / "nvidia" / package / "lib" / own.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(own)
        # Without a driver, the module is not loaded. Any library will do for one that finds no GPU.
        (folder / "libcuda.so.1").symlink_to(re.search(r"libm\.so\S* => (\S+)", linked)[1])
        others = f"{folder}:{folders}" if WHEEL else str(folder)
        variables = {"PYTHONPATH": str(site), "LD_LIBRARY_PATH": others, "LD_DEBUG": "libs"}
        for name, program in (("program", PROGRAM), ("module", MODULE)):
            with self.subTest(name):
                ended = subprocess.run(
                    [sys.executable, "-c", program], cwd=folder, env=variables, capture_output=True, text=True
                )
                self.assertEqual(ended.returncode, 0, ended.stderr[-2000:])
                loaded = {Path(os.path.normpath(path)) for path in re.findall(r"calling init: (.+)", ended.stderr)}
                self.assertIn(module, loaded)
                self.assertEqual({path for path in loaded if path.name.partition(".")[0] in layout}, expected)

    def test_the_folders_of_cuda_13(self):
        self.expect_libraries_from(CUDA_13)

    def test_the_folders_of_cuda_12(self):
        self.expect_libraries_from(CUDA_12)


if __name__ == "__main__":
    files = zipfile.ZipFile(WHEEL).namelist() if WHEEL else os.listdir(Path(os.environ["CONGRU"]).parent)
    if not any(name.endswith("libcongru_cuda.so") for name in files):
        print("The CUDA module was not built.")
        sys.exit(77)
    unittest.main()
