"""The one PyTorch process that serves the GPUs' table. One that fails or hangs is replaced."""

import json
import select
import subprocess
import tempfile


class RunFailed(Exception):
    pass


class PeerProcess:
    def __init__(self, command):
        self.command = command
        self.start()

    def start(self):
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self.process = subprocess.Popen(self.command, bufsize=0, **streams)
        self.greeting = None

    def stop(self):
        """Returns the end of what it has complained of."""
        with self.process, self.errors:
            self.process.kill()
            self.errors.seek(0)
            return self.errors.read()[-3000:]

    def read(self, seconds):
        ready = select.select([self.process.stdout], [], [], seconds)[0]
        if ready and (line := self.process.stdout.readline()):
            return json.loads(line)
        said = self.stop()
        self.start()
        raise RunFailed(f"PyTorch {'failed' if ready else f'gave no answer in {seconds:.0f} s'}:\n{said}")

    def greet(self, seconds):
        """Its version, and whether it has a GPU."""
        self.greeting = self.greeting or self.read(seconds)
        return self.greeting

    def ask(self, seconds, **request):
        self.greet(seconds)
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        return self.read(seconds)
