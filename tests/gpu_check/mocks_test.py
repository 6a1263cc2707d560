"""The check's verdicts, and its branches that only a real GPU takes, against mock programs."""

import os
import re
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

from plan import PARTS, SECONDS
from support import GPU_CHECK, CheckTest

SANITIZED = (
    "Conformance/Softmaxes.A/cuda Conformance/Grus.A/cuda_persistent Conformance/Grus.RaggedLengths/cuda "
    "Conformance/Grus.HangsAHundredTimes/cuda_persistent Conformance/Softmaxes.LongRows/cuda_training"
)
SANITIZERS = ("memcheck", "racecheck", "synccheck")
PYTHON_TESTS = """import unittest
class Some(unittest.TestCase):
    def test_a(self): assert Around.is_running
    @unittest.skip("no second GPU")
    def test_b(self): pass
    def test_c(self):
        with self.subTest(1): self.fail("wrong")
class Around(unittest.TestSuite):
    def run(self, result):
        Around.is_running = True
        return super().run(result)
def load_tests(_loader, tests, _pattern):
    return Around(tests)
if __name__ == "__main__":
    unittest.main()
"""


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


class WithMocks(CheckTest):
    def setUp(self):
        super().setUp()
        source = f"#!{sys.executable}\n{Path(__file__).with_name('mock_programs.py').read_text()}"
        for name in ("congru", "congru_tests", "compute-sanitizer", "ncu"):
            (self.folder / name).write_text(source)
            (self.folder / name).chmod(0o755)
        self.command = [GPU_CHECK, "--built", self.folder]

    def mocked(self, tests, *words, tool=""):
        path = f"{self.folder}:{os.environ['PATH']}"
        return self.check(*self.command, *words, MOCK_TESTS=tests, MOCK_TOOL=tool, PATH=path)

    def assert_children_are_gone(self):
        children = re.findall(r"child (\d+)", self.read("tests.log"))
        self.assertTrue(children)
        self.assertEqual(list(filter(is_running, children)), [])

    def test_the_plan_fits_in_nine_minutes_and_eight_files(self):
        stages = {part.stage: part.seconds for part in sorted(PARTS.values(), key=lambda part: part.seconds)}
        self.assertLess(sum(stages.values()), SECONDS)
        self.assertLess(SECONDS, 535)
        self.assertLessEqual(len({"summary.txt", *(part.file for part in PARTS.values())}), 8)

    def test_one_test_hides_no_other(self):
        names = ("Hangs", "Fails", "Crashes", "Skips", "A", "B", "C", "D", "E")
        ended = self.mocked(" ".join(f"AtFullSize.{name}" for name in names), "--limit=10", "full-size")
        self.assertEqual(ended, (1, {"full-size": "FAILED"}))
        summary = self.read("summary.txt")
        for words in ("Hangs: TIMED OUT", "Fails: FAILED", "Crashes: FAILED", "Skips: NOT RUN", "5 passed"):
            self.assertIn(words, summary)
        self.assert_children_are_gone()

    def test_a_part_that_hangs_leaves_later_stages_their_time(self):
        tests = " ".join(f"AtFullSize.Hangs{number}" for number in range(9))
        ended = self.mocked(f"{tests} {SANITIZED}", "--limit=5", "full-size", "memcheck")
        self.assertEqual(ended, (1, {"full-size": "TIMED OUT", "memcheck": "PASSED"}))

    def test_a_skipped_test_or_an_empty_filter_is_no_pass(self):
        ended = self.mocked("Jobs/A.Skips_cuda Training/A.B/cuda", "values", "full-size", "training")
        self.assertEqual(ended, (1, {"values": "NOT RUN", "full-size": "NOT RUN", "training": "PASSED"}))

    def test_the_deadline_ends_every_part(self):
        began = time.monotonic()
        # They are more than it runs at once, so they fill all of its time.
        tests = " ".join(f"AtFullSize.Hangs{number}" for number in range(9))
        ended = self.mocked(f"{tests} {SANITIZED}", "--deadline=4", "--limit=50", "full-size", "memcheck")
        self.assertLess(time.monotonic() - began, 15)
        self.assertEqual(ended, (1, {"full-size": "TIMED OUT", "memcheck": "NOT RUN"}))

    def test_the_files_grow_as_it_goes_and_a_signal_leaves_no_process(self):
        environment = os.environ | {"MOCK_TESTS": "AtFullSize.Hangs"}
        with subprocess.Popen([*self.command, "--report", self.report, "full-size"], env=environment) as check:
            for _ in range(600):
                if (self.report / "tests.log").exists() and "child" in self.read("tests.log"):
                    break
                time.sleep(0.05)
            self.assertIsNone(check.poll())
            check.terminate()
        self.assertEqual(check.returncode, 128 + signal.SIGTERM)
        self.assert_children_are_gone()

    def test_a_sanitizer_that_finds_nothing(self):
        self.assertEqual(self.mocked(SANITIZED, *SANITIZERS), (0, dict.fromkeys(SANITIZERS, "PASSED")))
        self.assertEqual(self.read("sanitizer.log").count("SUMMARY"), 12)

    def test_a_sanitizer_that_finds_an_error_or_only_warns(self):
        verdicts = {"memcheck": "FAILED", "racecheck": "FAILED", "synccheck": "PASSED"}
        self.assertEqual(self.mocked(SANITIZED, *SANITIZERS, tool="finds"), (1, verdicts))
        self.assertIn("Invalid __global__ write", self.read("summary.txt"))

    def test_tools_that_refuse_the_gpu_fail_nothing_and_pass_nothing(self):
        ended = self.mocked(f"{SANITIZED} AtFullSize.A", "full-size", "memcheck", "profile", tool="refuses")
        self.assertEqual(ended, (0, {"full-size": "PASSED", "memcheck": "NOT RUN", "profile": "NOT RUN"}))
        self.assertIn("NOT RUN, in whole or in part: memcheck, profile", self.read("summary.txt"))

    def test_the_profile_holds_one_step(self):
        self.assertEqual(self.mocked("", "profile"), (0, {"profile": "PASSED"}))
        self.assertIn("large in bf16, one step: 5 launches, 10 us", self.read("profile.txt"))
        self.assertRegex(self.read("profile.txt"), r"8\.0 +4 +500 +nan +64 .* cell\(float \*, int\)\n +2\.0 +1 ")

    def test_a_profile_without_kernels_fails(self):
        self.assertEqual(self.mocked("", "profile", tool="finds"), (1, {"profile": "FAILED"}))

    def test_python_tests_are_reported_one_by_one(self):
        (self.folder / "some_test.py").write_text(PYTHON_TESTS)
        command = [sys.executable, "-B", Path(__file__).with_name("unittest_cases.py"), self.folder / "some_test.py"]
        names = subprocess.check_output(command, text=True).split()[3::4]
        self.assertEqual(names, [f"some_test.Some.test_{letter}" for letter in "abc"])
        printed = subprocess.run(command + names, capture_output=True, text=True).stdout
        self.assertEqual(re.findall(r"\[ (\w+) \] some_test", printed), ["OK", "SKIPPED", "FAILED"])


if __name__ == "__main__":
    unittest.main()
