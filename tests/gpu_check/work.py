"""One part while it runs: its time, its log and its verdicts."""

import concurrent.futures
import itertools
import time

from process import Process, has_passed
from report import Verdict


class Ended(Exception):
    """A check has ended without passing. The arguments are a verdict, the reason, and perhaps some output."""


def require(holds, why, output=()):
    if not holds:
        raise Ended(Verdict.FAILED, why, output)


def require_success(status, output):
    if status is None:
        raise Ended(Verdict.TIMED_OUT, "it was stopped", output)
    require(status == 0, f"it ended with status {status}", output)


class Work:
    def __init__(self, part, host, report, deadline):
        self.part, self.host, self.report, self.deadline = part, host, report, deadline
        self.lanes = min(part.lanes, host.cores)
        # A check that hangs leaves the rest of the time to the part's others.
        self.patience = (deadline - time.monotonic()) * 0.6
        self._numbers = itertools.count(1)

    def log(self, text):
        self.report.append(self.part.file, text)

    def record(self, check, *outcome):
        self.report.record(self.part.name, check, *outcome)

    def check(self, name, function, *arguments):
        try:
            function(self, *arguments)
        except Ended as ended:
            self.record(name, *ended.args)
        else:
            self.record(name, Verdict.PASSED)

    def each(self, function, things):
        with concurrent.futures.ThreadPoolExecutor(self.lanes) as pool:
            return list(pool.map(function, things))

    def next_deadline(self):
        return min(self.deadline, time.monotonic() + self.patience)

    def start(self, command, given="", **variables):
        """The process, and what marks its lines in a log that others write to as well."""
        if has_passed(self.deadline):
            raise Ended(Verdict.MISSING, "no time was left")
        mark = f"{self.part.name} {next(self._numbers)}| "
        self.log(mark + "$ " + " ".join(map(str, command)))
        return Process(command, self.host.environment | variables, self.host.scratch, self.next_deadline(), given), mark

    def run(self, command, given="", deadline=None, **variables):
        """Its exit status, which is None if it was stopped, and its lines."""
        process, mark = self.start(command, given, **variables)
        process.deadline = deadline or process.deadline
        output = []
        with process:
            for line in process.lines():
                self.log(mark + line)
                output.append(line)
        return process.status, output

    def output(self, *command, **options):
        status, output = self.run(command, **options)
        require_success(status, output)
        return output
