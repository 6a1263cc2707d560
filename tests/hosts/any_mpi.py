"""The tests that every MPI must pass."""

import os
import shutil
import signal

from network import CONGRU, EXAMPLES, HOSTS

ENDLESS = ("--set", "train.steps=1000000", "--set", "train.checkpoint_steps=none")


class AnyMpi:
    """For a subclass of network.Hosts, which names its own `mpirun`."""

    @classmethod
    def use_as_mpirun(cls, program):
        (cls.base / "bin").mkdir()
        (cls.base / "bin" / "mpirun").write_text(f'#!/bin/sh\nexec {shutil.which(program)} "$@"\n')
        (cls.base / "bin" / "mpirun").chmod(0o755)
        os.environ["PATH"] = f"{cls.base / 'bin'}:{os.environ['PATH']}"

    def test_the_example_trains(self):
        self.expect_whole_run(self.start(EXAMPLES / "mpi.sh", "hosts", "job.toml", "--out", self.out))

    def test_train_works_under_mpirun_and_lists_addresses_that_every_host_reaches(self):
        train = (CONGRU, "train", "job.toml", "--launcher", "mpi", "--out", self.out)
        process = self.start("mpirun", "--host", "a,b,c", "-n", "3", *train)
        self.expect_end(process, 0)
        for name, task in self.tasks().items():
            self.assertRegex(task["address"], "^$" if "worker" in name else rf"^tcp://10.77.0.{HOSTS[task['host']]}:")
        self.expect_whole_run(process)

    def test_bench_works_under_mpirun(self):
        self.expect_bench("mpirun", "--host", "a,b,c", launcher=("--launcher", "mpi"))

    def test_run_starts_a_users_program_through_mpirun(self):
        self.expect_own_program(launcher=("--launcher", "mpi", "--hostfile", "hosts"))

    def test_hosts_whose_keys_are_known_only_by_name_may_have_an_address(self):
        self.know_keys_only_as(HOSTS)
        self.expect_whole_run(self.train(self.describe_addresses(), "--launcher", "mpi"))

    def test_each_agent_takes_the_name_that_the_file_gives_its_address(self):
        addresses = {"z": 4, "x": 2, "y": 3}
        self.expect_end(self.train(self.describe_addresses(addresses), "--launcher", "mpi"), 0)
        servers = {task["host"]: task["address"] for name, task in self.tasks().items() if "server" in name}
        self.assertEqual(set(servers), set(addresses))
        for name, address in servers.items():
            self.assertRegex(address, rf"^tcp://10.77.0.{addresses[name]}:")

    def test_a_signal_to_mpirun_too_saves(self):
        process = self.train("--launcher", "mpi", "--hostfile", "hosts", *ENDLESS)
        self.await_progress()
        with self.slow_save():
            self.signal_everything(signal.SIGTERM)
        self.expect_end(process, 128 + signal.SIGTERM)
        self.expect_saved()
