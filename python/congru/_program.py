"""The `congru` program that the package carries."""

import codecs
import contextlib
import os
import pty
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = Path(__file__).with_name("congru")


class RunError(RuntimeError):
    """The program has failed."""


class UsageError(RunError, ValueError):
    """The job or its data is wrong, or the job cannot be placed. Nothing was started."""


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])


def run(arguments: list[str], quiet: bool) -> str:
    """Returns what it prints as its result. Its progress goes to sys.stderr, which is what a notebook shows."""
    # The program draws its bar only on a terminal.
    with_bar = not quiet and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    reader, writer = pty.openpty() if with_bar else os.pipe()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as result:
        process = subprocess.Popen([PROGRAM, *arguments], stdin=subprocess.DEVNULL, stdout=result, stderr=writer)
        os.close(writer)
        try:
            said = _pass_on(reader, quiet)
        except KeyboardInterrupt:
            # A notebook interrupts only Python. The program saves a checkpoint before it ends.
            process.send_signal(signal.SIGINT)
            _pass_on(reader, quiet)
            raise
        finally:
            os.close(reader)
            process.wait()
        if process.returncode != 0:
            cause = ("\n" + said).rpartition("\nerror: ")[2].strip()
            raise (UsageError if process.returncode in (2, 3) else RunError)(cause)
        result.seek(0)
        return result.read()


def _pass_on(reader: int, quiet: bool) -> str:
    """Returns the end of what was said."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    said = ""
    # A terminal whose writer has gone gives an error, and not an end of file.
    with contextlib.suppress(OSError):
        while part := os.read(reader, 1 << 16):
            text = decoder.decode(part).replace("\r\n", "\n")
            said = (said + text.replace("\r\x1b[K", "\n"))[-(1 << 16) :]
            if not quiet:
                sys.stderr.write(
                    text if sys.stderr.isatty() else text.replace("\r\x1b[K", f"\r{'':80}\r").replace("\x1b[K", "")
                )
                sys.stderr.flush()
    return said
