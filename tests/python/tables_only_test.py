"""Tables only, beside the script's own optimizer, under each launcher. All run in a network of their own."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from isolation import ONE_HOST, isolated

import congru

SCRIPT = Path(__file__).with_name("tables_only_rank.py")
TWO_HOSTS = """
mount -t tmpfs none /run
ip netns add other
ip link add name eth0 type veth peer name eth0 netns other
for host in 0 1; do
  on=$([ $host = 0 ] || echo ip netns exec other)
  $on ip address add 10.79.0.1$host/24 dev eth0
  $on ip link set eth0 up
  $on ip link set lo up
  GLOO_SOCKET_IFNAME=eth0 $on "$0" -m torch.distributed.run --nnodes 2 --node-rank $host --master-addr 10.79.0.10 "$@" &
  started="$started $!"
done
for process in $started; do wait $process; done
"""


class TablesOnly(unittest.TestCase):
    def expect_agreement(self, shell, *words):
        with tempfile.TemporaryDirectory() as folder:
            command = [*isolated(self), shell, sys.executable, *words, folder]
            ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
            self.assertEqual(ended.returncode, 0, ended.stdout + ended.stderr)
            self.assertEqual(sorted(file.stem for file in Path(folder).glob("*.agrees")), ["0 of 2", "1 of 2"])

    def test_ddp_under_congru_run(self):
        launcher = (os.environ["CONGRU"], "run", "--workers=2", "--servers=2", "--device=cpu", "--")
        self.expect_agreement(ONE_HOST, *launcher, sys.executable, SCRIPT, "ddp")

    def test_lightning_which_starts_its_own_ranks(self):
        self.expect_agreement(ONE_HOST, sys.executable, SCRIPT, "lightning")

    def test_torchrun_on_two_hosts(self):
        self.expect_agreement(TWO_HOSTS, SCRIPT, "ddp")

    def test_ranks_that_cannot_meet_are_refused(self):
        with mock.patch.dict(os.environ, RANK="1", WORLD_SIZE="2"), self.assertRaisesRegex(RuntimeError, "congru run"):
            congru.Store()


if __name__ == "__main__":
    unittest.main()
