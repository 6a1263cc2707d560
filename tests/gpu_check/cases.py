"""Runs many tests in few processes, since each process is slow to open a GPU.

After a test that fails, crashes or hangs, a new process takes the rest, so that one test spoils no other.
"""

import re

from report import Verdict
from work import Ended, require_success

# GoogleTest's lines, which unittest_cases.py prints too.
RESULT = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] ([^\s,]+).* \(\d+ ms\)$")


def run_some(work, command, names, skipped):
    """Returns the tests that are still to be run."""
    process, mark = work.start(command(names))
    left, output = list(names), []
    with process:
        for line in process.lines():
            work.log(mark + line)
            output.append(line)
            if not (result := RESULT.search(line)) or result[2] not in left:
                continue
            left.remove(result[2])
            if result[1] == "FAILED":
                work.record(result[2], Verdict.FAILED, "its checks do not hold", output[:-1])
                return left
            if result[1] == "SKIPPED":
                work.record(result[2], skipped, "it was skipped", output[-2:-1])
            else:
                work.record(result[2], Verdict.PASSED)
            process.deadline, output = work.next_deadline(), []
    try:
        require_success(process.status, output)
        if left:
            raise Ended(Verdict.MISSING, "its program ended before it", output)
    except Ended as ended:
        # The tests run in the order of their list.
        work.record(left[0] if left else f"the end of the process after {names[-1]}", *ended.args)
    return left[1:]


def run_cases(work, command, names, skipped=Verdict.MISSING):
    """`command` makes the command line for some of the names."""
    try:
        while names:
            with work.host.free_cores:
                names = run_some(work, command, names, skipped)
    except Ended as ended:
        for name in names:
            work.record(name, *ended.args)


def gtest_command(work, names):
    return [work.host.programs / "congru_tests", "--gtest_color=no", f"--gtest_filter={':'.join(names)}"]


def list_gtests(work, pattern):
    names, suite = [], ""
    for line in work.output(*gtest_command(work, [pattern]), "--gtest_list_tests"):
        if line.startswith("  "):
            names.append(suite + line.split()[0])
        elif line:
            suite = line.split()[0]
    if not names:
        work.record(pattern, Verdict.MISSING, "no test has such a name")
    return names


def run_gtests(work, *patterns):
    """A process takes the tests of one pattern only, so that it runs them in the order of their list."""
    lists = [list_gtests(work, pattern) for pattern in patterns]
    shares = [names[lane :: work.lanes] for names in lists for lane in range(work.lanes)]
    work.each(lambda share: run_cases(work, lambda some: gtest_command(work, some), share), shares)
