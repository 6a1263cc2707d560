"""The tables of `bench`, for GPUs."""

import time

from host import ROOT
from python_tests import DECLINED, require_package
from report import Verdict
from work import Ended, require_success

# It stops itself this long before its limit, so that it can still name what is left.
MARGIN_SECONDS = 2


def print_table(work, name):
    host = work.host
    seconds = round(work.deadline - time.monotonic() - MARGIN_SECONDS)
    command = [host.python, ROOT / "tests/bench/compare.py", name, "--pairs=1", f"--seconds={seconds}"]
    # Without a report, the table has no other place than the screen.
    show = work.log if work.report.folder else work.report.say
    show(f"## {work.part.title}\n")
    process, _ = work.start([*command, f"--build={host.programs}", f"--folder={host.scratch / 'bench'}"])
    work.log("")
    process.deadline, output = work.deadline, []
    with process:
        for line in process.lines():
            output.append(line)
            show(line)
    if process.status == DECLINED:
        raise Ended(Verdict.UNAVAILABLE, "PyTorch finds no GPU, so its side is missing")
    require_success(process.status, [line for line in output if line.startswith("FAILED")] or output)


def speed(work, name):
    require_package(work.host)
    work.check("the table", print_table, name)
