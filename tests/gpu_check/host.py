"""Where the programs, Python, NVIDIA's libraries and the GPUs are. The archive is laid out as a checkout is."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from process import Process

ROOT = Path(__file__).resolve().parents[2]
IS_PACKED = (ROOT / "gpu-check").exists()
SURVEY_SECONDS = 30
# It does not import PyTorch, which takes seconds.
ABOUT_PYTHON = """import glob, importlib.util, json, sys, sysconfig
libraries = [folder for place in sys.path for folder in glob.glob(place + "/nvidia/*/lib")]
print(json.dumps([bool(importlib.util.find_spec("torch")), sysconfig.get_config_var("EXT_SUFFIX"), libraries]))"""


def in_checkout(commands):
    """Runs them with the functions of common.sh."""
    script = f'set -euo pipefail; source "$0"; {commands}'
    status = subprocess.call(["bash", "-c", script, ROOT / "bazel-free-scripts/common.sh"])
    if status:
        sys.exit(status)


def joined(*folders):
    return os.pathsep.join(str(folder) for folder in folders if folder)


class Host:
    def __init__(self, programs, scratch, emulated_gpus=None):
        self.began = time.monotonic()
        self.programs, self.scratch, self.congru = programs, scratch, programs / "congru"
        self.cores = len(os.sched_getaffinity(0))
        # A process that waits for a GPU spins, so more of them than cores would make a sound test look hung.
        self.free_cores = threading.BoundedSemaphore(self.cores)
        self.environment = os.environ | {
            "CONGRU": str(self.congru),
            "LC_NUMERIC": "C",
            "LD_LIBRARY_PATH": self._library_path(emulated_gpus, self._find_python()),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": joined(programs / "python", os.getenv("PYTHONPATH")),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(scratch),
        }
        if emulated_gpus is not None:
            self.environment["CONGRU_EMULATOR"] = f"{os.getenv('CONGRU_EMULATOR', '')} gpus={emulated_gpus}"
        self._survey()

    def _find_python(self):
        """Takes the first that has PyTorch, and returns where its packages keep CUDA, cuDNN and NCCL."""
        self.python, self.has_package, libraries = None, False, []
        usual = (ROOT / "build/pytorch/bin/python", sys.executable, ROOT / "build/torch/bin/python")
        for python in filter(None, map(shutil.which, (os.getenv("TORCH_PYTHON") or "", *usual))):
            has_torch, suffix, found = json.loads(subprocess.check_output([python, "-c", ABOUT_PYTHON]))
            libraries = libraries or found
            if has_torch:
                self.python = os.path.abspath(python)
                self.has_package = (self.programs / f"python/congru/_core{suffix}").exists()
                return found or libraries
        return libraries

    def _library_path(self, emulated_gpus, of_python):
        emulator = self.programs / "emulated" if emulated_gpus is not None else None
        if not IS_PACKED:
            return joined(emulator, os.getenv("LD_LIBRARY_PATH"))
        # PyTorch's copies go before the toolkit's, or PyTorch would load a mixture.
        return joined(emulator, ROOT / "lib", os.getenv("LD_LIBRARY_PATH"), *of_python, "/usr/local/cuda/lib64")

    def _survey(self):
        def devices(*flags):
            command = [self.congru, "devices", *flags]
            with Process(command, self.environment, self.scratch, self.began + SURVEY_SECONDS) as process:
                return list(process.lines()), process.status

        lines, status = devices("--json")
        self.has_answered = status == 0
        self.gpus = json.loads(next(line for line in lines if line.startswith("{")))["gpus"] if status == 0 else []
        self.emulated = any(gpu["name"] == "Emulated GPU" for gpu in self.gpus)
        self.description = "\n".join(devices()[0] if status == 0 else [*lines, "`congru devices` failed or hung."])

    def tool(self, name):
        """One of the CUDA toolkit's, or None."""
        toolkits = (Path(folder, "bin") for folder in (os.getenv("CUDA_HOME"), "/usr/local/cuda") if folder)
        nsight = sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True)
        return shutil.which(name, path=joined(self.environment.get("PATH"), *toolkits, *nsight))
