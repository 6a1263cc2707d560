"""The report's files. Every line is written at once, so a run that is killed loses nothing."""

import collections
import enum
import re
import threading

SUMMARY = "summary.txt"
MOST_BYTES = 7 << 20  # Of each file, so that a part which floods its log cannot spoil the others.
EMULATED = " on emulated GPUs. Nothing has run on a real one."


class Verdict(enum.Enum):
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    MISSING = "missing"  # It should have run here, so the check fails.
    UNAVAILABLE = "unavailable"  # The host lacks a tool, a package or a second GPU.

    @property
    def label(self):
        return "NOT RUN" if self in (Verdict.MISSING, Verdict.UNAVAILABLE) else self.value.upper()


class Report:
    def __init__(self, folder, emulated):
        self.folder, self.emulated = folder, emulated
        self.verdicts = collections.defaultdict(list)
        self._lock = threading.Lock()
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        if emulated:
            self.say(f"This is a rehearsal{EMULATED}")

    def _without_speeds(self, text):
        return re.sub(r"\S+ tokens/s", "", text) if self.emulated else text

    def append(self, name, text):
        if not self.folder:
            return
        with self._lock, (self.folder / name).open("ab") as file:
            room = MOST_BYTES - file.tell()
            line = self._without_speeds(text).encode(errors="replace") + b"\n"
            if room > 0:
                file.write(line if len(line) < room else line[:room] + b"\nThe rest is left out.\n")

    def say(self, text):
        self.append(SUMMARY, text)
        print(f"{self._without_speeds(text)}\n", end="", flush=True)

    def record(self, part, check, verdict, why="", output=()):
        self.verdicts[part].append(verdict)
        if verdict != Verdict.PASSED:
            end = "".join(f"\n      {line[:300]}" for line in output[-12:])
            self.say(f"  {part}: {check}: {verdict.label}: {why}{end}")

    def close(self, part, title, seconds):
        if not self.verdicts[part]:
            self.record(part, "all", Verdict.MISSING, "it checked nothing")
        counts = collections.Counter(verdict.label for verdict in self.verdicts[part])
        label = next(label for label in ("FAILED", "TIMED OUT", "NOT RUN", "PASSED") if counts[label])
        if label == "NOT RUN" and counts["PASSED"]:
            label = "PARTLY RUN"
        tally = ", ".join(f"{count} {name.lower()}" for name, count in counts.items())
        self.say(f"{label:11}{part:12}{title} ({tally}; {seconds:.0f} s)")

    def conclude(self):
        """Returns the exit status."""

        def having(*wanted):
            return ", ".join(part for part, verdicts in self.verdicts.items() if set(wanted) & set(verdicts))

        if not_run := having(Verdict.MISSING, Verdict.UNAVAILABLE):
            self.say(f"NOT RUN, in whole or in part: {not_run}")
        if failed := having(Verdict.FAILED, Verdict.TIMED_OUT, Verdict.MISSING):
            self.say(f"With a check that failed, hung or should have run: {failed}")
        result = "FAILED" if failed else "PASSED" if having(Verdict.PASSED) else "NOT RUN"
        self.say(f"Result: {result}{EMULATED if self.emulated else ''}")
        return 0 if result == "PASSED" else 1
