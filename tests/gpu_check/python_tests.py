"""The Python package's tests."""

import re
from pathlib import Path

from cases import run_cases
from host import ROOT
from report import Verdict
from work import Ended, require, require_success

DECLINED = 77
OPTIONAL_PACKAGES = re.compile(r"ModuleNotFoundError: No module named '(onnx\w*|pandas)'")
# The others have their own place among the project's tests, and PyTorch cannot use an emulated GPU.
REHEARSED = ("gpu_test.py", "loop_test.py")
# They bring stand-ins for GPUs, so they say nothing about the host's.
LEFT_OUT = ("device_test.py", "launch_test.py")
TESTS_EACH_PROCESS = 12


def require_package(host):
    if not host.python:
        raise Ended(Verdict.UNAVAILABLE, "no Python has PyTorch; name one in TORCH_PYTHON")
    if not host.has_package:
        raise Ended(Verdict.UNAVAILABLE, f"the package is not built for the version of {host.python}")


def list_tests(work, command):
    status, output = work.run(command)
    if status == DECLINED:
        raise Ended(Verdict.UNAVAILABLE, "it cannot run here", output[-1:])
    if status and output and (missing := OPTIONAL_PACKAGES.match(output[-1])):
        raise Ended(Verdict.UNAVAILABLE, f"this Python lacks {missing[1]}")
    require_success(status, output)
    names = [line.split()[-1] for line in output if line.startswith("[ LISTED ] ")]
    require(names, "it has no tests", output)
    return names


def shares_of(work, path):
    """For each process that is to run tests of that file: its command, and their names."""
    command = [work.host.python, Path(__file__).with_name("unittest_cases.py"), path]
    try:
        names = list_tests(work, command)
    except Ended as ended:
        work.record(path.name, *ended.args)
        return []
    for name in [name for name in names if ".test_torchrun" in name]:
        names.remove(name)
        work.record(name, Verdict.UNAVAILABLE, "torchrun would open its ports to the network")
    count = -(-len(names) // TESTS_EACH_PROCESS)
    return [(lambda some: command + some, names[first::count]) for first in range(count)]


def python_tests(work):
    require_package(work.host)
    files = sorted((ROOT / "tests/python").glob("*_test.py"), key=lambda path: (path.name != "gpu_test.py", path))
    files = [path for path in files if (path.name in REHEARSED if work.host.emulated else path.name not in LEFT_OUT)]
    shares = [share for shares in work.each(lambda path: shares_of(work, path), files) for share in shares]
    # A test skips itself where the host lacks something, such as a second GPU.
    work.each(lambda share: run_cases(work, *share, skipped=Verdict.UNAVAILABLE), shares)
