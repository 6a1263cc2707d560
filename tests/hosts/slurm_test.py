"""A real Slurm cluster: munged and slurmctld on the head, and a slurmd on each of three hosts.

The nodes' names are not their hosts' names. Nodes a and b have two GPUs each, which are only device files.
"""

import os
import pty
import shlex
import signal
import stat
import subprocess
from pathlib import Path

import network
from network import CONGRU, EXAMPLES, HOSTS, eventually, run, signal_each

CONFIG = """ClusterName=test
SlurmctldHost=head(10.77.0.1)
SlurmUser=root
AuthInfo=socket={base}/munge.socket
StateSaveLocation={base}/state
SlurmdSpoolDir={base}/spool-%n
SlurmctldPidFile={base}/slurmctld.pid
SlurmdPidFile={base}/slurmd-%n.pid
SlurmctldLogFile={base}/slurmctld.log
SlurmdLogFile={base}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
GresTypes=gpu
MpiDefault=pmi2
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
MailProg=/bin/true
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm(network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        base = cls.base
        nodes = "\n".join(
            f"NodeName=node-{name} NodeHostname={name} NodeAddr=10.77.0.{number} CPUs=4 RealMemory=4000"
            + ("" if name == "c" else " Gres=gpu:a100:2")
            for name, number in HOSTS.items()
        )
        for number in range(2):
            os.mknod(base / f"gpu{number}", stat.S_IFCHR, os.makedev(195, number))
        (base / "gres.conf").write_text(f"NodeName=node-a,node-b Name=gpu Type=a100 File={base}/gpu[0-1]\n")
        os.environ["SLURM_CONF"] = str(base / "slurm.conf")
        Path(os.environ["SLURM_CONF"]).write_text(CONFIG.format(base=base, nodes=nodes))
        # slurmd insists on a plugin for control groups. This one touches none unless it is used.
        (base / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        run("mungekey", "--keyfile", base / "munge.key")
        files = (f"--{name}-file={base}/munge.{name}" for name in ("key", "log", "pid", "seed"))
        run("munged", "--force", f"--socket={base}/munge.socket", *files)
        run("slurmctld")
        for name in HOSTS:
            run(*cls.on(name, "slurmd", "-N", f"node-{name}"))
        eventually(lambda: cls.ask("sinfo", "-h", "-o", "%D %t") == "3 idle", (base / "slurmctld.log").read_text)

    @staticmethod
    def ask(*words):
        return subprocess.run(words, capture_output=True, text=True).stdout.strip()

    def hosts_at_work(self):
        return {node.removeprefix("node-") for node in super().hosts_at_work()}

    def sbatch(self, *more):
        # The example's own #SBATCH lines ask for three nodes.
        return self.start(
            "sbatch",
            "--wait",
            "--output=log",
            "--open-mode=append",
            EXAMPLES / "slurm.sh",
            "job.toml",
            "--out",
            self.out,
            *more,
        )

    def test_the_example_trains_in_sbatch(self):
        self.expect_whole_run(self.sbatch())

    def test_train_works_in_salloc(self):
        train = (CONGRU, "train", "job.toml", "--launcher", "slurm", "--out", self.out)
        self.expect_whole_run(self.start("salloc", "--nodes=3", "--ntasks=6", *train))

    def test_train_works_under_srun(self):
        train = (CONGRU, "train", "job.toml", "--launcher", "slurm", "--out", self.out)
        self.expect_whole_run(self.start("srun", "--nodes=3", *train))

    def type_into_srun_pty(self, *before):
        train = (CONGRU, "train", "job.toml", "--launcher", "slurm", "--out", self.out)
        keyboard, terminal = pty.openpty()
        words = ["srun", "--nodes=3", "--pty", "sh"]
        shell = subprocess.Popen(words, cwd=self.folder, stdin=terminal, stdout=terminal, stderr=terminal)
        self.addCleanup(shell.kill)
        os.write(keyboard, f"{shlex.join(map(str, (*before, *train)))} >log 2>&1; exit\n".encode())
        self.log.touch()
        return shell

    def test_train_works_in_the_shell_of_srun_pty(self):
        self.expect_whole_run(self.type_into_srun_pty())

    def test_srun_in_the_shell_of_srun_pty_takes_only_its_own_nodes(self):
        self.expect_end(self.type_into_srun_pty("srun", "--overlap", "--nodes=2", "--ntasks=2"), 0)
        self.assertEqual(len(self.hosts_at_work()), 2)

    def test_an_agent_gets_all_of_its_node_however_the_allocation_counts_tasks(self):
        report = 'echo "$(hostname): $SLURM_CPUS_ON_NODE cores, GPUs $CUDA_VISIBLE_DEVICES."'
        program = (CONGRU, "run", "--launcher", "slurm", "--out", self.out, "--", "sh", "-c", report)
        for options in (
            "--ntasks-per-node=2 --cpus-per-task=2 --gpus-per-node=2",
            "--ntasks=4 --cpus-per-task=2 --gpus-per-task=1",
            "--gpus=4 --ntasks-per-gpu=2",
            "--ntasks-per-node=4 --gres=gpu:a100:2 --mem-per-cpu=500",
            "--gpus-per-node=2 --cpus-per-gpu=2 --mem-per-gpu=1000",
        ):
            for command in ("salloc", "sbatch"):
                with self.subTest(f"{command} {options}"):
                    wrapped = ("--wait", "--output=log", "--open-mode=append", "--wrap", shlex.join(map(str, program)))
                    words = (command, "--nodes=2", *options.split(), *(program if command == "salloc" else wrapped))
                    self.expect_end(self.start(*words), 0, "a: 4 cores, GPUs 0,1.", "b: 4 cores, GPUs 0,1.")
        larger = "GPUs 0." if self.ask("srun", "--version").split()[-1] < "23" else "GPUs 0,1."
        self.expect_end(self.start("salloc", "--nodes=2", "--gpus=3", *program), 0, larger, "GPUs 0.")

    def test_a_heterogeneous_job_has_its_servers_on_the_component_without_gpus(self):
        rules = (
            f'[[rules]]\ntasks = "{role}/*"\nlabels = {{ het_group = "{group}" }}\n'
            for group, role in enumerate(("worker", "server"))
        )
        (self.folder / "rules.toml").write_text("".join(rules))
        train = (CONGRU, "train", "job.toml", "rules.toml", "--launcher", "slurm", "--workers", "2", "--servers", "1")
        for command in ("salloc", "srun"):
            with self.subTest(command):
                self.out = self.folder / command
                components = (
                    "--nodes=2",
                    "--gpus-per-node=1",
                    "--cpus-per-task=2",
                    ":",
                    "--nodes=1",
                    "--nodelist=node-c",
                    "--mem=1000",
                )
                self.expect_end(self.start(command, *components, *train, "--out", self.out), 0)
                self.assertEqual((self.hosts_at_work(), self.tasks()["server/0"]["host"]), ({"a", "b"}, "node-c"))

    def test_the_example_survives_the_loss_of_a_node(self):
        process = self.sbatch("--set", "train.steps=1000000")
        self.await_progress()
        job = self.ask("squeue", "-h", "-t", "running", "-o", "%i")
        self.addCleanup(eventually, lambda: self.ask("sinfo", "-h", "-o", "%D %t") == "3 idle", "the node's return")
        self.addCleanup(run, "scontrol", "update", "nodename=node-c", "state=resume")
        on_c = run("ip", "netns", "pids", "c", capture_output=True, text=True).stdout.split()
        signal_each([pid for line in self.congru_processes() if (pid := line.split()[0]) in on_c], signal.SIGKILL)
        run("scontrol", "update", "nodename=node-c", "state=down", "reason=test")
        eventually(lambda: self.events("rollback"), self.log.read_text)
        for _ in range(20):
            self.await_progress()
        self.assertEqual(self.ask("squeue", "-h", "-o", "%i %T %N"), f"{job} RUNNING node-a,node-b")
        self.assertEqual(self.hosts_at_work(), {"a", "b"})
        run("scancel", job)
        process.wait(200)
        eventually(lambda: not self.congru_processes(), self.log.read_text)
        self.expect_bits_of_one_process()

    def test_bench_works_in_salloc(self):
        self.expect_bench("salloc", "--nodes=3", launcher=("--launcher", "slurm"))

    def test_run_starts_a_users_program_in_salloc_and_under_srun(self):
        self.expect_own_program("salloc", "--nodes=3", launcher=("--launcher", "slurm"))
        self.expect_own_program("srun", "--nodes=3", launcher=("--launcher", "slurm"), words=["plain"])

    def expect_save_after(self, stop):
        process = self.sbatch("--set", "train.steps=1000000", "--set", "train.checkpoint_steps=none")
        self.await_progress()
        job = self.ask("squeue", "-h", "-t", "running", "-o", "%i")
        with self.slow_save():
            stop(job)
        process.wait(200)
        eventually(lambda: not self.congru_processes(), self.log.read_text)
        self.expect_saved()

    def test_a_cancelled_job_saves(self):
        self.expect_save_after(lambda job: run("scancel", job))

    def test_a_signal_to_the_whole_job_saves(self):
        self.expect_save_after(lambda job: run("scancel", "--full", "--signal=TERM", job))


if __name__ == "__main__":
    network.main("munged", "sbatch", "slurmctld", "slurmd")
