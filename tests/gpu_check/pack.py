"""Makes the archive for a host that has a driver, the CUDA toolkit and PyTorch, but no network."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from host import ROOT, in_checkout

MOST_BYTES = 45 << 20
PYTHON = "3.12"
SOURCES = ("examples", "tests/bench", "tests/gpu_check", "tests/python", "build/fortunes.txt")
# The host brings NVIDIA's libraries, and the C and C++ runtimes that they are built against.
OF_THE_HOST = re.compile(r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|cudart|cudnn\w*|cublas\w*|nccl|nv\w+)\.so")
ABOUT_PYTHON = "import json, sysconfig as s; print(json.dumps([s.get_path('include'), s.get_config_var('EXT_SUFFIX')]))"


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def libraries_of(binaries, **variables):
    listed = subprocess.check_output(["ldd", *binaries], text=True, env=os.environ | variables)
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/\S+)", listed) if not OF_THE_HOST.match(name)}


def find_other_python():
    """The folder of its headers and its modules' suffix, or None."""
    installed = ROOT / f"build/python{PYTHON}/bin/python"
    if shutil.which("micromamba"):
        in_checkout(f"install_conda_packages python{PYTHON} python={PYTHON}")
    for python in filter(None, map(shutil.which, (installed, f"python{PYTHON}"))):
        asked = subprocess.run([python, "-c", ABOUT_PYTHON], capture_output=True)
        if asked.returncode == 0 and Path(json.loads(asked.stdout)[0], "Python.h").exists():
            return json.loads(asked.stdout)
    return None


def build_other_module(programs, headers, module):
    """Repeats the build's commands for the module alone, with other headers. All that it links stays as it is."""
    folder = f"python{PYTHON}-module"
    for command in subprocess.check_output(["ninja", "-C", programs, "-t", "commands", "_core"], text=True).split("\n"):
        if not re.search(r" (-o|qc) python/", command):
            continue
        command = re.sub(r" -o python/congru/_core\S+", f" -o '{module}'", command).replace(" python/", f" {folder}/")
        command = re.sub(r"-isystem \S+/include/python3\.\d+ ", f"-isystem '{headers}' ", command)
        for output in re.findall(rf" -o ({folder}/\S+)", command):
            (programs / output).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(command, shell=True, cwd=programs, check=True, env=os.environ | {"CCACHE_BASEDIR": str(ROOT)})


def add_package(programs, package):
    """With its module for the build's Python, and for the one that PyTorch's hosts most often have."""
    modules = list(programs.glob("python/congru/_core*.so"))
    if not modules:
        print("warning: the archive has no Python package, since this build has none", file=sys.stderr)
        return
    copy(ROOT / "python/congru", package)
    (package / "congru").symlink_to("../../congru")
    for module in modules:
        copy(module, package / module.name)
    if any(f"-{PYTHON.replace('.', '')}-" in module.name for module in modules):
        return
    if other := find_other_python():
        build_other_module(programs, other[0], package / f"_core{other[1]}")
    else:
        print(f"warning: the package is not for Python {PYTHON}; install its headers, or micromamba", file=sys.stderr)


def add_emulator(source, target, carried):
    for path in source.glob("*.so*"):
        target.mkdir(exist_ok=True)
        shutil.copy(path, target, follow_symlinks=False)
    # The reference BLAS, where the system has it, is a hundredth of the size of OpenBLAS.
    reference = f"{source}:/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/blas"
    for name, path in libraries_of(source.glob("*.so"), LD_LIBRARY_PATH=reference).items():
        if name not in carried:
            copy(path, target / name)


def pack(programs, scratch, archive):
    """Returns an exit status."""
    if not (programs / "libcongru_cuda.so").exists():
        subprocess.call([programs / "congru", "devices"], stdout=sys.stderr)
        return 3
    top = scratch / "congru-gpu-check"
    copy(ROOT / "bazel-free-scripts/gpu-check", top / "gpu-check")
    for name in SOURCES:
        copy(ROOT / name, top / name)
    binaries = [programs / name for name in ("congru", "congru_tests", "congru_bench")]
    for path in (*binaries, programs / "test-data"):
        copy(path, top / "build" / path.name)
    (top / "congru").symlink_to("build/congru")
    libraries = libraries_of(binaries) | {"libcongru_cuda.so": programs / "libcongru_cuda.so"}
    for name, path in libraries.items():
        copy(path, top / "lib" / name)
    add_package(programs, top / "build/python/congru")
    if (programs / "emulated/libcongru_cuda.so").exists():
        add_emulator(programs / "emulated", top / "build/emulated", libraries)
    own = [*top.glob("build/congru*"), *top.rglob("libcongru*"), *top.rglob("_core*.so")]
    subprocess.run(["strip", *own], check=True)
    packed = scratch / "archive.tar.gz"
    subprocess.run(["tar", "-czf", packed, "-C", scratch, top.name], check=True)
    size = packed.stat().st_size
    if size > MOST_BYTES:
        print(f"error: the archive has {size / 2**20:.1f} MiB, and may have {MOST_BYTES >> 20}", file=sys.stderr)
        return 1
    shutil.move(packed, archive)
    print(f"Wrote {archive} ({size / 2**20:.1f} MiB).")
    return 0
