"""Checks Congru on this host's GPUs. In a checkout, it first builds what it needs.

Exit status: 0 if all passed, 1 if a check failed, hung or is missing, and 3 if there is no GPU to check.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

import process
from host import IS_PACKED, ROOT, Host, in_checkout
from pack import pack
from plan import PARTS, SECONDS, TESTS
from report import Report
from schedule import run_parts

NO_GPU = 3
# The plan's limits are for a large GPU with many cores beside it.
PATIENCE_ELSEWHERE = 10


def parse_arguments():
    listing = "\n".join(f"  {part.name:12}{part.title}" for part in PARTS.values())
    parser = argparse.ArgumentParser(
        "gpu-check", description=__doc__, epilog=f"parts:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="run only these (default: all with --report, and else the tests)")
    add("--report", type=Path, metavar="DIR", help="run every part, and append to files in DIR")
    add("--emulated", type=int, metavar="N", help="check N emulated GPUs, which says nothing about real ones")
    add("--built", type=Path, metavar="FOLDER", help="use the programs in that build folder, as they are")
    add("--pack", type=Path, metavar="FILE", help="write a .tar.gz for a host that has CUDA but no network")
    add("--limit", type=float, metavar="SECONDS", help="the time for each part, in place of its own")
    add("--deadline", type=float, metavar="SECONDS", help=f"the time for all (default with --report: {SECONDS})")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    if options.emulated is not None and not 0 <= options.emulated <= 64:
        parser.error(f"{options.emulated} is not a number of GPUs from 0 to 64")
    if not all(seconds is None or seconds > 0 for seconds in (options.limit, options.deadline)):
        parser.error("--limit and --deadline must be above 0")
    if options.report and options.report.is_file():
        parser.error(f"{options.report} is a file; give --report a folder")
    if options.pack and (IS_PACKED or options.parts or options.report):
        parser.error("--pack needs a checkout, and takes neither parts nor --report")
    return options


def build(options):
    targets = "congru_tests"
    if options.pack or options.report or set(options.parts) - set(TESTS):
        targets += " congru_bench $(! has_python_for_package || echo _core)"
        in_checkout("make_fortunes")
    in_checkout(f"build_targets {targets}" if options.emulated is None else f"use_emulated_gpus 1 {targets}")
    if options.pack:
        in_checkout("! has_emulator || build_targets congru_emulated_module")
    elif options.emulated is not None and options.report:
        in_checkout("! has_python_for_package || install_torch")


def check(options, programs, scratch):
    host = Host(programs, scratch, options.emulated)
    report = Report(options.report, host.emulated)
    report.say(host.description)
    if not host.gpus:
        report.say("Result: NOT RUN, since there is no GPU to check.")
        return NO_GPU if host.has_answered else 1
    names = options.parts or (PARTS if options.report else TESTS)
    patience = 1 if options.report and not host.emulated else PATIENCE_ELSEWHERE
    parts = [part.within(options.limit or patience * part.seconds) for part in PARTS.values() if part.name in names]
    run_parts(parts, host, report, host.began + (options.deadline or patience * SECONDS))
    return report.conclude()


def main():
    options = parse_arguments()
    if not IS_PACKED and not options.built:
        build(options)
    programs = (options.built or ROOT / "build").resolve()
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        if options.pack:
            return pack(programs, Path(scratch), options.pack)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, process.interrupt)
        status = check(options, programs, Path(scratch))
    return 128 + process.interrupted_by if process.interrupted_by else status


if __name__ == "__main__":
    sys.exit(main())
