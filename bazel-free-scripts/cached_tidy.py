"""Runs clang-tidy on every C++ source of a finished build, except those that passed before as they are now.

Most of its time goes to the standard headers, so sources with the same flags are checked several at once.
"""

import hashlib
import json
import os
import re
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
LARGEST_BATCH = 14
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARATION = re.compile(
    r"^(?:(?:struct|class|enum class) (\w+)|(?!namespace|TEST|INST)\w.*?(\w+) ?[({=])", re.MULTILINE
)


@dataclass
class Source:
    path: Path
    flags: list[str]
    settings: Path
    receipt: Path  # Exists if it has passed.
    private_names: set[str]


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


def sources_of(build: Path) -> list[Source]:
    included = included_files(build)
    version = output_of("clang-tidy", "--version").splitlines()[0]
    sources: list[Source] = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        # clang-tidy cannot parse this CUDA's headers in kernel sources, so those hold nothing but kernels.
        # The emulated module compiles the CUDA module's sources a second time.
        if path.suffix != ".cc" or any(source.path == path for source in sources):
            continue
        settings = [folder / ".clang-tidy" for folder in path.parents if (folder / ".clang-tidy").exists()]
        key = " ".join([version, entry["command"], *map(digest_of, settings + included[path])])
        receipt = CACHE / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()
        words = shlex.split(entry["command"])
        private = "".join(UNNAMED_NAMESPACE.findall(path.read_text()))
        names = {kind or other for kind, other in DECLARATION.findall(private)}
        sources.append(Source(path, words[1 : words.index("-o")], settings[0], receipt, names))
    return sources


def batches_of(sources: list[Source]) -> list[list[Source]]:
    def agree(one: Source, other: Source) -> bool:
        alike = (one.flags, one.settings) == (other.flags, other.settings)
        return alike and one.private_names.isdisjoint(other.private_names)

    batches: list[list[Source]] = []
    for source in sources:
        fitting = (batch for batch in batches if all(agree(source, other) for other in batch))
        batch = next((batch for batch in fitting if len(batch) < LARGEST_BATCH), None)
        if batch is None:
            batches.append(batch := [])
        batch.append(source)
    return sorted(batches, key=len, reverse=True)


def check(build: Path, batch: list[Source]) -> bool:
    # Under this name, the static analyzer also looks into the sources that a file includes.
    with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource", suffix=".cc", dir=build) as unified:
        unified.writelines(f'#include "{source.path}"\n' for source in batch)
        unified.flush()
        main_file = unified.name if len(batch) > 1 else str(batch[0].path)
        # One source's private names are not in scope in another.
        flags = [*batch[0].flags, "-Wno-shadow"]
        command = ["clang-tidy", "--quiet", f"--config-file={batch[0].settings}", main_file, "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True, cwd=build)
    if result.returncode == 0:
        for source in batch:
            source.receipt.touch()
    elif len(batch) > 1 and "[clang-diagnostic-" in result.stdout:
        # Names that are fine apart may clash together.
        halves = [check(build, half) for half in (batch[::2], batch[1::2])]
        return all(halves)
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    sources = sources_of(build)
    due = [source for source in sources if not source.receipt.exists()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = all(list(pool.map(lambda batch: check(build, batch), batches_of(due))))
    print(f"clang-tidy checked {len(due)} of {len(sources)} sources, and found {'no ' if passed else ''}faults")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
