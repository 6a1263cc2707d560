"""The ssh launcher on three real hosts."""

import signal
import subprocess
import time

import network
from network import CONGRU, EXAMPLES, HOSTS, eventually, ip, run, signal_each

SSH = ("--launcher", "ssh", "--hostfile", "hosts")
ENDLESS = ("--set", "train.steps=1000000")


class Ssh(network.Hosts):
    def test_the_example_trains_the_full_layout(self):
        self.expect_whole_run(self.start(EXAMPLES / "ssh.sh", "hosts", "job.toml", "--out", self.out))

    def test_the_example_of_the_manual_launcher_trains_and_leaves_no_agent(self):
        self.expect_end(self.start(EXAMPLES / "manual.sh", self.out, "job.toml", "--set", "model.hiden=3"), 2)
        self.assertEqual(self.congru_processes(), [])
        self.expect_end(self.start(EXAMPLES / "manual.sh", self.out, "job.toml"), 0)
        self.assertEqual(self.hosts_at_work(), {"one", "two"})

    def test_described_hosts_over_ipv6_within_their_ports_and_unencrypted(self):
        if not self.ipv6:
            self.skipTest("this kernel has no IPv6")
        described = (f'[[hosts]]\nname = "{name}"\naddress = "fd77::{number}"\n' for name, number in HOSTS.items())
        (self.folder / "hosts.toml").write_text("".join(described))
        keys = ("cluster.listen=fd77::1", "cluster.ports=7000-7003", "cluster.encrypt=false")
        self.expect_end(self.train("hosts.toml", "--launcher", "ssh", *(f"--set={key}" for key in keys)), 0)
        for name, task in self.tasks().items():
            self.assertRegex(task["address"], "^$" if "worker" in name else r"^tcp://\[fd77::\d\]:700[0-3]$")
        self.expect_bits_of_one_process()

    def test_a_host_with_an_address_may_have_its_key_known_by_its_name_or_by_that(self):
        self.know_keys_only_as(["a", "b", "10.77.0.4"])
        self.expect_whole_run(self.train(self.describe_addresses(), "--launcher", "ssh"))

    def test_tasks_json_has_the_address_at_which_other_hosts_reach_the_scheduler(self):
        """Host a's first address is one that every host has, and its own name resolves to loopback."""
        (self.folder / "hosts").write_text("two\none\n")
        train = (CONGRU, "train", "job.toml", "--out", self.out, "--launcher", "manual", "--hostfile", "hosts")
        joins = (self.on(host, CONGRU, "join", self.out, "--name", name) for host, name in (("a", "one"), ("b", "two")))
        agents = list(map(subprocess.Popen, joins))
        self.expect_end(self.start(*self.on("a", "env", "--chdir", self.folder, *train)), 0)
        self.assertEqual([agent.wait(60) for agent in agents], [0, 0])
        on_a = [task for name, task in self.tasks().items() if "worker" not in name and task["host"] != "two"]
        self.assertEqual([task["address"].rpartition(":")[0] for task in on_a], ["tcp://10.77.0.2"] * 2)

    def test_listening_at_a_name_that_is_loopback_here_gets_a_warning(self):
        keys = ("--set", "cluster.listen=a", "--set", "cluster.start_seconds=1")
        train = (CONGRU, "train", "job.toml", "--out", self.out, "--launcher", "manual", *keys)
        self.expect_end(self.start(*self.on("a", "env", "--chdir", self.folder, *train)), 1, "which is 127.0.1.1 here")

    def test_bench_works(self):
        self.expect_bench(launcher=SSH)

    def test_run_starts_a_users_program(self):
        self.expect_own_program(launcher=SSH)

    def test_partitions_that_heal_and_the_loss_of_a_host(self):
        scheduler = self.train(*SSH, *ENDLESS)
        self.await_progress()
        ip("link set to-b nomaster")
        time.sleep(1)
        ip("link set to-b master hub")
        self.await_progress()
        self.assertEqual(self.events("lost"), [])

        ip("link set to-b nomaster")
        eventually(lambda: self.events("rollback"), self.log.read_text)
        self.await_progress()
        self.assertEqual(self.hosts_at_work(), {"a", "c"})
        ip("link set to-b master hub")
        eventually(lambda: "b" in self.hosts_at_work(), self.log.read_text)
        self.await_progress()

        ip("link set to-c nomaster")
        self.addCleanup(ip, "link set to-c master hub")
        pids = map(int, run("ip", "netns", "pids", "c", capture_output=True).stdout.split())
        signal_each([pid for pid in pids if pid != self.sshd["c"].pid], signal.SIGKILL)
        eventually(lambda: "host c was lost" in self.log.read_text(), self.log.read_text)
        self.await_progress()
        scheduler.send_signal(signal.SIGINT)
        self.expect_end(scheduler, 128 + signal.SIGINT)
        self.expect_bits_of_one_process()

    def test_preemption_signals_every_process_and_the_run_saves(self):
        scheduler = self.train(*SSH, *ENDLESS, "--set", "train.checkpoint_steps=none")
        self.await_progress()
        with self.slow_save():
            self.signal_everything(signal.SIGTERM)
        self.expect_end(scheduler, 128 + signal.SIGTERM, "stopped after step")
        self.expect_saved()

    def test_a_host_that_cannot_be_reached_is_named(self):
        (self.folder / "hosts").write_text("a\n10.77.0.99\n")
        self.expect_end(self.train(*SSH), 1, "host 10.77.0.99 cannot be reached")

    def test_a_missing_program_is_named(self):
        self.expect_end(self.train(*SSH, "--set", "cluster.program=/no where/congru"), 1, "no program /no where/congru")

    def test_a_run_folder_that_is_not_shared_is_named(self):
        run(*self.on("b", "mount", "-t", "tmpfs", "none", self.folder))
        self.expect_end(self.train(*SSH), 1, "host b", "is not shared")

    def test_a_host_that_reaches_the_scheduler_but_no_server_is_named(self):
        ip("-n a route add prohibit 10.77.0.3")
        self.addCleanup(ip, "-n a route del prohibit 10.77.0.3")
        if self.ipv6:
            ip("-n a route add prohibit fd77::3")
            self.addCleanup(ip, "-n a route del prohibit fd77::3")
        self.expect_end(self.train(*SSH), 1, "reaches the scheduler but not server/")

    def test_a_port_in_use_is_named_and_two_jobs_do_not_meet(self):
        first = self.train(*SSH, *ENDLESS, "--set", "cluster.ports=7000-7001")
        self.await_progress()
        second = [CONGRU, "train", "job.toml", "--out", "second", *SSH, "--set"]
        ended = subprocess.run([*second, "cluster.ports=7000"], cwd=self.folder, capture_output=True, text=True)
        self.assertIn("port 7000 is in use", ended.stderr)
        run(*second, "cluster.ports=7000-7001", cwd=self.folder, capture_output=True)
        first.send_signal(signal.SIGINT)
        self.expect_end(first, 128 + signal.SIGINT)
        self.assertEqual(self.events("lost"), [])

    def test_a_full_disk_fails_the_checkpoint_and_keeps_the_earlier_one(self):
        checkpoints = self.out / "checkpoints"
        self.expect_end(self.train("--set", "train.steps=20"), 0)
        run("cp", "-a", checkpoints, self.folder / "kept")
        run("mount", "-t", "tmpfs", "-o", "size=80k", "none", checkpoints)
        run("cp", "-aT", self.folder / "kept", checkpoints)
        self.expect_end(self.train("--workers", "2"), 1, "checkpoint of step 40 failed", "No space left")
        run("mount", "-o", "remount,size=1m", checkpoints)
        self.expect_end(self.train(), 0, "after step 20")


if __name__ == "__main__":
    network.main()
