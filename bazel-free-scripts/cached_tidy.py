"""Runs clang-tidy on every C++ source of a finished build, except those that passed before as they are now."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "congru" / "clang-tidy"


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


def check(build: Path, source: Path, key: str) -> bool:
    passed = CACHE / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()
    if passed.exists():
        return True
    result = subprocess.run(["clang-tidy", "--quiet", "-p", build, source], capture_output=True, text=True)
    if result.returncode == 0:
        passed.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    CACHE.mkdir(parents=True, exist_ok=True)
    included = included_files(build)
    version = output_of("clang-tidy", "--version").splitlines()[0]
    keys = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        # clang-tidy cannot parse this CUDA's headers in kernel sources, so those hold nothing but kernels.
        if source.suffix == ".cc":
            settings = [folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists()]
            keys[source] = " ".join([version, entry["command"], *map(digest_of, settings + included[source])])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(lambda source: check(build, source, keys[source]), keys)).count(False)
    print(f"clang-tidy found faults in {failures} of {len(keys)} sources")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
