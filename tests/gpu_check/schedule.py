"""Runs the parts, stage by stage. Those of one stage run side by side."""

import concurrent.futures
import itertools
import time
import traceback

from report import Verdict
from work import Ended, Work


def run_part(part, host, report, spare_seconds, deadline):
    began = time.monotonic()
    work = Work(part, host, report, min(deadline, began + part.seconds + spare_seconds))
    try:
        part.function(work)
    except Ended as ended:
        work.record("all", *ended.args)
    except Exception:
        work.record("all", Verdict.FAILED, "the check itself has failed", traceback.format_exc().splitlines())
    report.close(part.name, part.title, time.monotonic() - began)


def run_parts(parts, host, report, deadline):
    """A part may also use the time that earlier stages have left, but never that of later ones."""
    due = time.monotonic()
    for _, group in itertools.groupby(parts, lambda part: part.stage):
        stage, spare_seconds = list(group), max(0, due - time.monotonic())
        with concurrent.futures.ThreadPoolExecutor(host.cores) as pool:
            for future in [pool.submit(run_part, part, host, report, spare_seconds, deadline) for part in stage]:
                future.result()
        due += max(part.seconds for part in stage)
