"""Runs tests of a Python file, and reports each as GoogleTest does: unittest_cases.py FILE [NAME...]

Without names, it lists them. The file's own main block runs, so it can still decline with exit status 77.
"""

import runpy
import sys
import time
import unittest
from pathlib import Path

path, names = Path(sys.argv[1]), sys.argv[2:]


def name_of(test):
    """With the file's name, since several files may run one test in different ways."""
    return f"{path.stem}.{test.id().removeprefix('__main__.')}"


def leaves(tests):
    return [leaf for test in tests for leaf in leaves(test)] if isinstance(tests, unittest.TestSuite) else [tests]


def prune(suite):
    """In place, since a suite may set something up around its tests, such as the default device."""
    suite._tests = [prune(t) if isinstance(t, unittest.TestSuite) else t for t in suite if is_wanted(t)]
    return suite


def is_wanted(tests):
    return any(name_of(test) in names for test in leaves(tests))


class Result(unittest.TestResult):
    def startTest(self, test):
        super().startTest(test)
        self.began = time.monotonic()
        print(f"[ RUN      ] {name_of(test)}", flush=True)

    def stopTest(self, test):
        super().stopTest(test)
        print(*(text for _, text in self.errors + self.failures + self.skipped), sep="\n")
        word = "SKIPPED" if self.skipped else "OK"
        milliseconds = 1000 * (time.monotonic() - self.began)
        print(f"[ {word if self.wasSuccessful() else 'FAILED'} ] {name_of(test)} ({milliseconds:.0f} ms)", flush=True)
        self.skipped.clear()


def main(**_options):
    suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    if not names:
        print(*(f"[ LISTED ] {name_of(test)}" for test in leaves(suite)), sep="\n")
        return
    result = prune(suite).run(Result())
    # What fails in setting a class up belongs to no test.
    print(*(text for _, text in result.errors + result.skipped), sep="\n")
    sys.exit(0 if result.wasSuccessful() else 1)


unittest.main = main
sys.argv, sys.path[0] = [str(path)], str(path.parent)
runpy.run_path(str(path), run_name="__main__")
