"""Hosts a, b and c as network namespaces, each with its own name and sshd, on a bridge with the host "head".

The tests run in new network, mount and process namespaces, so they touch nothing outside and leave nothing.
"""

import concurrent.futures
import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SKIPPED = 77
HOSTS = {"a": 2, "b": 3, "c": 4}
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
CONGRU = Path(os.environ.get("CONGRU", ROOT / "build" / "congru"))

JOB = """[data]
train = "train.txt"
holdout = 0.1
[model]
embedding = 16
hidden = 16
dropout = 0.2
[train]
batch = 8
length = 8
steps = 40
slices = 4
clip = 0.5
checkpoint_steps = 20
[cluster]
device = "cpu"
replicas = 2
timeout_seconds = 5
"""


def run(*words, **options):
    return subprocess.run([str(word) for word in words], check=True, **options)


def ip(line):
    run("ip", *line.split())


def signal_each(pids, number):
    """One process may take others with it before their turn."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), number)


def eventually(holds, what):
    deadline = time.monotonic() + 90
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"never happened: {what() if callable(what) else what}")
        time.sleep(0.02)


def main(*programs, needs_device=None):
    """Runs the calling file's tests in isolation, or says why it cannot."""
    if os.getpid() == 1:
        # The first process of a namespace must reap orphans, or the killed would seem to run on.
        if (child := os.fork()) == 0:
            # Daemons are left running on purpose: they end with the namespace.
            unittest.main(module="__main__", verbosity=2, warnings="ignore")
        while (ended := os.wait())[0] != child:
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    missing = [str(program) for program in ("ip", "ssh", "sshd", "unshare", *programs) if not shutil.which(program)]
    if needs_device and not Path(needs_device).exists():
        missing.append(needs_device)
    if missing:
        print(f"skipped: there is no {', '.join(missing)}; bazel-free-scripts/install-launchers adds them")
        sys.exit(SKIPPED)
    if os.geteuid() != 0 or subprocess.run([*UNSHARE, "ip", "link", "add", "hub", "type", "bridge"]).returncode != 0:
        print("skipped: making hosts takes root, with the right to create namespaces and bridges")
        sys.exit(SKIPPED)
    os.execvp("unshare", [*UNSHARE, sys.executable, "-B", *sys.argv])


class Hosts(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        run("mount", "-t", "tmpfs", "none", "/run")
        cls.base = Path("/run/test")
        for folder in (cls.base, Path("/run/sshd")):
            folder.mkdir()
        socket.sethostname("head")
        ip("link set lo up")
        cls.add_docker_bridge("")
        ip("link add hub type bridge")
        cls.add_address("", "hub", "10.77.0.1/24")
        cls.ipv6 = subprocess.run("ip address add fd77::1/64 dev hub nodad".split()).returncode == 0
        names = "".join(f"10.77.0.{number} {name}\n" for name, number in {"head": 1, **HOSTS}.items())
        cls.cover("/etc/hosts", "127.0.0.1 localhost\n" + names)
        key = cls.base / "key"
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        cls.cover(
            "/etc/ssh/ssh_config",
            f"IdentityFile {key}\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\nLogLevel ERROR\n",
        )
        config = cls.base / "sshd_config"
        config.write_text(f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\nUsePAM yes\n")
        if options := os.environ.get("TSAN_OPTIONS"):
            config.write_text(f'{config.read_text()}SetEnv "TSAN_OPTIONS={options}"\n')
        cls.sshd = {name: cls.add_host(name, number, names, config) for name, number in HOSTS.items()}
        for name in HOSTS:
            eventually(lambda host=name: subprocess.run(["ssh", "-q", host, "true"]).returncode == 0, f"sshd on {name}")

    @classmethod
    def cover(cls, path, text):
        (cls.base / Path(path).name).write_text(text)
        run("mount", "--bind", cls.base / Path(path).name, path)

    @staticmethod
    def add_address(where, device, address):
        ip(f"{where} address add {address} dev {device}")
        ip(f"{where} link set {device} up")

    @classmethod
    def add_docker_bridge(cls, where):
        """Every host has this same address, and it comes before its own."""
        ip(f"{where} link add docker0 type bridge")
        cls.add_address(where, "docker0", "172.17.0.1/32")

    @classmethod
    def add_host(cls, name, number, names, config):
        ip(f"netns add {name}")
        cls.add_docker_bridge(f"-n {name}")
        ip(f"link add to-{name} type veth peer name eth0 netns {name}")
        ip(f"link set to-{name} master hub up")
        ip(f"-n {name} link set lo up")
        cls.add_address(f"-n {name}", "eth0", f"10.77.0.{number}/24")
        if cls.ipv6:
            ip(f"-n {name} address add fd77::{number}/64 dev eth0 nodad")
        # As on Debian, a host's own name resolves to loopback.
        own_names = cls.base / f"hosts-{name}"
        own_names.write_text("127.0.0.1 localhost\n" + names.replace(f"10.77.0.{number} ", "127.0.1.1 "))
        script = f"hostname {name} && mount --bind {own_names} /etc/hosts && exec {shutil.which('sshd')} -D -f {config}"
        return subprocess.Popen(["ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", script])

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="it's $a ", dir=self.base))
        words = random.Random(1)
        lines = (" ".join(f"w{words.randrange(50)}" for _ in range(9)) + "\n" for _ in range(300))
        (self.folder / "train.txt").write_text("".join(lines))
        (self.folder / "job.toml").write_text(JOB)
        (self.folder / "hosts").write_text("a\nb\nc\n")
        self.out = self.folder / "run"
        self.log = self.folder / "log"

    def tearDown(self):
        eventually(lambda: not self.congru_processes(), self.congru_processes)

    @staticmethod
    def congru_processes():
        listing = run("ps", "-eo", "pid,comm,args", capture_output=True, text=True).stdout
        return [line for line in listing.splitlines() if line.split()[1] == "congru"]

    @classmethod
    def on(cls, name, *words):
        return ["nsenter", f"--target={cls.sshd[name].pid}", "--net", "--mount", "--uts", *map(str, words)]

    def start(self, *words):
        with self.log.open("w") as log:
            environment = {**os.environ, "PATH": f"{CONGRU.parent}:{os.environ['PATH']}"}
            process = subprocess.Popen(list(map(str, words)), cwd=self.folder, stdout=log, stderr=log, env=environment)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def know_keys_only_as(self, names):
        """For the rest of this test, ssh refuses any other."""
        config, known = Path("/etc/ssh/ssh_config"), self.base / "known_hosts"
        self.addCleanup(config.write_text, config.read_text())
        known.write_text(f"{','.join(names)} {(self.base / 'key.pub').read_text()}")
        config.write_text(f"UserKnownHostsFile {known}\nStrictHostKeyChecking yes\n{config.read_text()}")

    def describe_addresses(self, hosts=HOSTS):
        described = (f'[[hosts]]\nname = "{name}"\naddress = "10.77.0.{number}"\n' for name, number in hosts.items())
        (self.folder / "hosts.toml").write_text("".join(described))
        return "hosts.toml"

    def train(self, *more):
        return self.start(CONGRU, "train", "job.toml", "--out", self.out, *more)

    def expect_end(self, process, status, *mentioned):
        self.assertEqual(process.wait(200), status, self.log.read_text())
        for text in mentioned:
            self.assertIn(text, self.log.read_text())

    def events(self, kind):
        metrics = self.out / "metrics.jsonl"
        lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def tasks(self):
        return {task["name"]: task for task in json.loads((self.out / "tasks.json").read_text())}

    def hosts_at_work(self):
        return {task["host"] for name, task in self.tasks().items() if name.startswith("worker")}

    def await_progress(self):
        goal = max((event["step"] for event in self.events("step")), default=0) + 25
        eventually(lambda: any(event["step"] > goal for event in self.events("step")), self.log.read_text)

    def expect_bits_of_one_process(self):
        """Also finishes an interrupted run."""
        steps = f"train.steps={self.events('step')[-1]['step']}"
        for out in (self.out, self.folder / "alone"):
            run(CONGRU, "train", "job.toml", "--out", out, "--set", steps, cwd=self.folder, capture_output=True)
        models = [(out / "model.safetensors").read_bytes() for out in (self.out, self.folder / "alone")]
        self.assertTrue(models[0] == models[1])

    @contextlib.contextmanager
    def slow_save(self):
        """Holds a server back, so that a launcher which kills its processes on a signal has the time to."""
        server = self.tasks()["server/0"]["pid"]
        deadline = time.monotonic() + 2.5

        def hold():
            with contextlib.suppress(ProcessLookupError):
                while time.monotonic() < deadline:
                    os.kill(server, signal.SIGSTOP)
                os.kill(server, signal.SIGCONT)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(hold)
            yield

    def signal_everything(self, number):
        """The scheduler's children, which are its launchers, come first."""
        listing = run("pgrep", "--parent", self.tasks()["scheduler"]["pid"], capture_output=True, text=True).stdout
        signal_each([line.split()[0] for line in listing.splitlines() + self.congru_processes()], number)

    def expect_saved(self):
        self.assertEqual(self.events("lost"), [], self.log.read_text())
        self.assertTrue((self.out / f"checkpoints/step-{self.events('step')[-1]['step']:08}/manifest.json").exists())

    def expect_bench(self, *before, launcher):
        sizes = ("--workers", "1,3", "--servers", "2", "--steps", "3", "--json")
        self.expect_end(self.start(*before, CONGRU, "bench", "job.toml", "--out", self.out, *sizes, *launcher), 0)
        (line,) = (line for line in self.log.read_text().splitlines() if line.startswith('{"rows"'))
        rows = json.loads(line)["rows"]
        self.assertEqual([(row["workers"], row["bytes_per_step"] > 0) for row in rows], [(1, True), (3, True)])

    def expect_own_program(self, *before, launcher, words=(":", "--mca", "a b", "$c")):
        """The script gets words that a launcher or a shell might take for its own."""
        script = ("sh", "-c", 'echo "$(hostname) $*"; exec congru-factorize', "sh", *words)
        path = f"PATH={CONGRU.parent}:{os.environ['PATH']}"
        self.expect_end(self.start(*before, CONGRU, "run", "--out", self.out, *launcher, "--", "env", path, *script), 0)
        said = self.log.read_text()
        self.assertEqual({host for host in HOSTS if f"] {host} {' '.join(words)}\n" in said}, set(HOSTS), said)
        here = run(
            CONGRU, "run", "--workers=3", "--", CONGRU.parent / "congru-factorize", capture_output=True, text=True
        )
        self.assertIn(here.stdout.splitlines()[-1], said)

    def expect_whole_run(self, process):
        self.expect_end(process, 0)
        self.assertEqual(self.hosts_at_work(), set(HOSTS))
        self.assertEqual(self.events("lost"), [])
        self.expect_bits_of_one_process()
