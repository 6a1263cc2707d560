"""compute-sanitizer on the tests of the GRU and the softmax."""

import re

from cases import RESULT, gtest_command, list_gtests
from report import Verdict
from work import Ended, require, require_success

# Without the two that repeat their work so often that a sanitizer would never finish.
PATTERNS = (
    "Conformance/Softmaxes.*/cuda",
    "Conformance/Softmaxes.*LongRows*/cuda_training",
    "Conformance/Grus.*/cuda_persistent-*AHundredTimes*:*OfAnyLength*",
    "Conformance/Grus.RaggedLengths/cuda",
)
CLEAN = re.compile(r"=+ (ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards)")


def require_tool(host, name):
    if host.emulated:
        raise Ended(Verdict.UNAVAILABLE, f"{name} needs a real GPU")
    if not (path := host.tool(name)):
        raise Ended(Verdict.UNAVAILABLE, f"{name} is not installed")
    return path


def sanitize_test(work, prefix, name):
    status, output = work.run(prefix + gtest_command(work, [name]))
    findings = [line for line in output if line.startswith("=========")]
    if any("Device not supported" in line for line in findings):
        raise Ended(Verdict.UNAVAILABLE, "compute-sanitizer does not support this device")
    require_success(status, findings[:11] + findings[11:][-1:] if len(findings) > 2 else output)
    require(any(map(CLEAN.match, findings)), "compute-sanitizer has not found it clean", findings)
    if [result[1] for result in map(RESULT.search, output) if result] != ["OK"]:
        raise Ended(Verdict.MISSING, "the test has not run", output)


def sanitize(work, tool):
    """One test a process, since the tool gives its verdict only at the end."""
    prefix = [require_tool(work.host, "compute-sanitizer"), f"--tool={tool}", "--error-exitcode=9", "--print-limit=20"]
    # NVIDIA's libraries probe with calls that fail, and Congru checks its own. Their kernels can show a bad pointer
    # of ours, but no race of ours.
    prefix += ["--report-api-errors", "no"] if tool == "memcheck" else ["--kernel-name", "kns=congru"]
    names = [name for pattern in PATTERNS for name in list_gtests(work, pattern)]
    work.each(lambda name: work.check(name, sanitize_test, prefix, name), names)
