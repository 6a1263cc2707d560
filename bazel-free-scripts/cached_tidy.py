"""Runs clang-tidy on every C++ source of a finished build, except those that passed before as they are now.

Most of its time goes to the standard headers, so it checks sources in the same batches that the build compiles.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "congru" / "clang-tidy"
SETTINGS = ROOT / ".clang-tidy"


@dataclass
class Batch:
    sources: list[Path]
    flags: list[str]
    receipt: Path  # Exists if it has passed.


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def included_files(build: Path) -> dict[Path, list[Path]]:
    """By source file, all that the compiler read for it, as Ninja recorded it."""
    blocks = (block.splitlines()[1:] for block in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"))
    lists = ([Path(os.path.normpath(build / line.strip())) for line in block] for block in blocks if block)
    return {files[0]: files for files in lists}


def batches_of(build: Path) -> list[Batch]:
    included = included_files(build)
    version = output_of("clang-tidy", "--version").splitlines()[0]
    batches: list[Batch] = []
    seen: set[Path] = set()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        files = included[Path(entry["file"])]
        # clang-tidy cannot parse this CUDA's headers in kernel sources, so those hold nothing but kernels.
        # The emulated module compiles the CUDA module's sources a second time.
        sources = [file for file in dict.fromkeys(files) if file.suffix == ".cc" and file not in seen]
        if not sources:
            continue
        seen.update(sources)
        # The file that CMake writes for a batch has the checkout's path in it.
        read = [SETTINGS, *(file for file in files if file.suffix != ".cxx")]
        key = " ".join([version, entry["command"], *map(digest_of, read)])
        receipt = CACHE / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()
        words = shlex.split(entry["command"])
        batches.append(Batch(sources, words[1 : words.index("-o")], receipt))
    return sorted(batches, key=lambda batch: len(batch.sources), reverse=True)


def check(build: Path, batch: Batch) -> bool:
    # Under this name, the static analyzer also looks into the sources that a file includes.
    with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource", suffix=".cc", dir=build) as unified:
        unified.writelines(f'#include "{source}"\n' for source in batch.sources)
        unified.flush()
        main_file = unified.name if len(batch.sources) > 1 else str(batch.sources[0])
        # Clang counts a file's private names as hidden by the local names of the files after it.
        flags = [*batch.flags, "-Wno-shadow"]
        command = ["clang-tidy", "--quiet", f"--config-file={SETTINGS}", main_file, "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, cwd=build)
    if result.returncode == 0:
        batch.receipt.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    batches = batches_of(build)
    due = [batch for batch in batches if not batch.receipt.exists()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = all(list(pool.map(lambda batch: check(build, batch), due)))
    checked, total = (sum(len(batch.sources) for batch in some) for some in (due, batches))
    print(f"clang-tidy checked {checked} of {total} sources, and found {'no ' if passed else ''}faults")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
