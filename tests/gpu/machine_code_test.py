"""What nvcc has made of the kernels, as cuobjdump shows it."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

BUILD = Path(os.environ["CONGRU"]).parent
TOOLS = next(BUILD.glob("cuda-tools/lib/*/site-packages/nvidia/*/bin"), None)


def dump(*flags):
    command = [TOOLS / "cuobjdump", *flags, BUILD / "libcongru_cuda.so"]
    return subprocess.check_output(command, text=True, env={**os.environ, "NVDISASM_PATH": str(TOOLS)})


def kernels_for(architecture):
    """The instructions of each, by their addresses."""
    functions = dump("-sass", "-arch", architecture).split("Function : ")[1:]
    instruction = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(.*?);")
    return {text.split()[0]: {int(at, 16): words for at, words in instruction.findall(text)} for text in functions}


def count(kernel, pattern):
    return sum(bool(re.search(pattern, words)) for words in kernel.values())


def time_loops(kernel):
    """The instructions from the target of a backward branch to that branch, where they hold a barrier and products."""
    for end, words in kernel.items():
        if (branch := re.search(r"\bBRA\b.*0x([0-9a-f]+)", words)) and int(branch[1], 16) < end:
            body = {at: one for at, one in kernel.items() if int(branch[1], 16) <= at <= end}
            if count(body, r"\bBAR\.") and count(body, r"\bFFMA") >= 96:
                yield body


def most_loads_in_flight(kernel):
    """Of 16 bytes each, with no arithmetic on floats or branch between them."""
    runs = re.split(r"\b(?:FADD|FMUL|FFMA|BRA)\b", " ".join(kernel.values()))
    return max(run.count("LDG.E.128") for run in runs)


class MachineCode(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.hopper = kernels_for("sm_90")

    def named(self, part, kernels=None):
        found = {name: kernel for name, kernel in (kernels or self.hopper).items() if part in name}
        self.assertTrue(found, part)
        return found.items()

    def test_the_softmax_loads_16_bytes_at_a_time_and_spills_nothing(self):
        for name, kernel in self.named("softmax_gradient"):
            self.assertGreaterEqual(most_loads_in_flight(kernel), 8 if "ILi10E" in name else 2, name)
            self.assertEqual(count(kernel, r"\b(LDL|STL)\b"), 0, name)

    def test_kernels_that_memory_bounds_store_16_bytes_at_a_time(self):
        for part in ("copy_tiles", "11elementwiseE", "6updateE", "7dropoutE", "gather_rows", "scatter_rows"):
            for name, kernel in self.named(part):
                self.assertGreater(count(kernel, r"STG\.E\.128"), 0, name)
                self.assertEqual(count(kernel, r"\b(LDL|STL)\b"), 0, name)

    def test_no_time_loop_spills(self):
        for kernels in (self.hopper, kernels_for("sm_80"), kernels_for("sm_75")):
            # Before sm_90, the kernels with clusters never run.
            for name, kernel in self.named("_stepsI" if kernels is self.hopper else "_stepsILb0", kernels):
                loops = list(time_loops(kernel))
                self.assertTrue(loops, name)
                self.assertEqual(sum(count(loop, r"\b(LDL|STL)\b") for loop in loops), 0, name)

    def test_a_wait_for_other_blocks_acquires_at_their_scope_and_gives_up(self):
        waits = re.findall(r"mbarrier\.try_wait.*?ENDED:.*?}", dump("-ptx"), re.DOTALL)
        self.assertTrue(waits)
        self.assertEqual([wait for wait in waits if not re.search(r"\.acquire\S*\.cluster", wait)], [])
        for name, kernel in self.named("_stepsILb1"):
            self.assertGreater(count(kernel, r"BPT\.TRAP"), 0, name)
            if "sync_restrict" in waits[0]:
                self.assertEqual(sum(count(loop, r"\bCCTL") for loop in time_loops(kernel)), 0, name)


if __name__ == "__main__":
    if TOOLS is None:
        print("skipped: bazel-free-scripts/test installs cuobjdump")
        sys.exit(77)
    unittest.main()
