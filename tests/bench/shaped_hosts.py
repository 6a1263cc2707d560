"""Hosts as network namespaces with slow links, on which the network decides the speed, as it does on GPUs."""

import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MEGABITS = 100
UNTIMED_STEPS = 5
HUB = "10.78.0.254"
ALL_REDUCE = """
import statistics, sys, time, torch
from torch import distributed
distributed.init_process_group("gloo", sys.argv[4], rank=int(sys.argv[1]), world_size=int(sys.argv[2]))
values, seconds = torch.zeros(int(sys.argv[3])), []
for _ in range(8):
    began = time.perf_counter()
    distributed.all_reduce(values)
    seconds.append(time.perf_counter() - began)
print(statistics.median(seconds[3:]))
distributed.destroy_process_group()
"""


def run(line):
    return subprocess.run(line.split(), check=True, capture_output=True, text=True).stdout


def isolate():
    """From here on, this process has a network of its own, which goes when it ends."""
    new_network, new_mounts = 0x40000000, 0x20000
    if ctypes.CDLL(None).unshare(new_network | new_mounts) != 0:
        sys.exit("making hosts takes root, with the right to create namespaces")
    Path("/run/netns").mkdir(exist_ok=True)
    for line in ("mount --make-rprivate /", "mount -t tmpfs none /run/netns", "ip link set lo up"):
        run(line)


class ShapedHosts(contextlib.AbstractContextManager):
    def __init__(self, count, congru, megabits=MEGABITS):
        self.names, self.congru = [f"h{number}" for number in range(count)], congru
        for line in ("link add name hub type bridge", f"address add {HUB}/24 dev hub", "link set hub up"):
            run(f"ip {line}")
        shaping = f"root tbf rate {megabits}mbit burst 128k latency 400ms"
        for number, name in enumerate(self.names, 1):
            run(f"ip netns add {name}")
            run(f"ip link add name to-{name} master hub up type veth peer name eth0 netns {name}")
            for line in (f"address add 10.78.0.{number}/24 dev eth0", "link set eth0 up", "link set lo up"):
                run(f"ip -n {name} {line}")
            run(f"tc qdisc add dev to-{name} {shaping}")
            run(f"tc -n {name} qdisc add dev eth0 {shaping}")
            # The peers are no slower with Reno than with BBR, and Congru chooses it by itself.
            run(f"ip netns exec {name} sysctl net.ipv4.tcp_congestion_control=reno")

    def __exit__(self, *error):
        for name in self.names:
            run(f"ip link delete to-{name}")
            run(f"ip netns delete {name}")
        run("ip link delete hub")

    def on_each(self, words_for, **options):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
        commands = (["ip", "netns", "exec", name, *map(str, words_for(rank))] for rank, name in enumerate(self.names))
        return [subprocess.Popen(words, env=environment, text=True, **options) for words in commands]

    def link_bytes(self):
        links = json.loads(run("ip -s -j link show master hub"))
        return [link["stats64"][way]["bytes"] for link in links for way in ("rx", "tx")]

    def run_congru(self, folder, command, *keys, program=()):
        hosts = (f'[[hosts]]\nname = "{name}"\naddress = "10.78.0.{at}"\n' for at, name in enumerate(self.names, 1))
        (folder / "hosts.toml").write_text("".join(hosts))
        join = [self.congru, "join", folder / "run", "--wait=60", "--name"]
        agents = self.on_each(lambda rank: [*join, self.names[rank], *program], stderr=subprocess.DEVNULL)
        keys = ("cluster.encrypt=false", f"cluster.listen={HUB}", "cluster.timeout_seconds=60", *keys)
        flags = ["--launcher=manual", "--threads=1", "--device=cpu", f"--out={folder}/run"]
        words = [self.congru, *command, folder / "hosts.toml", *flags, *(f"--set={key}" for key in keys), *program]
        ended = subprocess.run(words, capture_output=True, text=True)
        for agent in agents:
            agent.wait()
        if ended.returncode != 0:
            sys.exit(ended.stderr)
        return ended.stdout

    def train(self, job, *keys):
        """Its median step, the bytes of each link in each direction, and the model's floats."""
        before = self.link_bytes()
        with tempfile.TemporaryDirectory() as name:
            self.run_congru(Path(name), ["train", job], *keys)
            events = map(json.loads, Path(name, "run/metrics.jsonl").read_text().splitlines())
            seconds = [event["seconds"] for event in events if event["event"] == "step"]
            return {
                "seconds": statistics.median(seconds[UNTIMED_STEPS:]),
                "bytes": [after - earlier for earlier, after in zip(before, self.link_bytes(), strict=True)],
                "floats": Path(name, "run/model.safetensors").stat().st_size // 4,
            }

    def peer(self, words_for):
        """What the ranks print. `words_for` takes a rank, and the address of a file at which they meet."""
        with tempfile.TemporaryDirectory() as name:
            meeting = Path(name, "meeting").as_uri()
            ranks = self.on_each(lambda rank: [sys.executable, *words_for(rank, meeting)], stdout=subprocess.PIPE)
            return [rank.communicate()[0] for rank in ranks]

    def all_reduce_seconds(self, floats):
        return max(
            map(float, self.peer(lambda rank, meeting: ["-c", ALL_REDUCE, rank, len(self.names), floats, meeting]))
        )
