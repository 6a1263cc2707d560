"""A real Slurm cluster: munged and slurmctld on the head, and a slurmd on each of three hosts."""

import os
import subprocess
from pathlib import Path

import network
from network import CONGRU, EXAMPLES, HOSTS, eventually, run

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
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MailProg=/bin/true
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm(network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        base = cls.base
        nodes = "\n".join(f"NodeName={name} NodeAddr=10.77.0.{number} CPUs=2" for name, number in HOSTS.items())
        os.environ["SLURM_CONF"] = str(base / "slurm.conf")
        Path(os.environ["SLURM_CONF"]).write_text(CONFIG.format(base=base, nodes=nodes))
        # slurmd insists on a plugin for control groups. This one touches none unless it is used.
        (base / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        run("mungekey", "--keyfile", base / "munge.key")
        files = (f"--{name}-file={base}/munge.{name}" for name in ("key", "log", "pid", "seed"))
        run("munged", "--force", f"--socket={base}/munge.socket", *files)
        run("slurmctld")
        for name in HOSTS:
            run(*cls.on(name, "slurmd", "-N", name))
        eventually(lambda: cls.ask("sinfo", "-h", "-o", "%D %t") == "3 idle", (base / "slurmctld.log").read_text)

    @staticmethod
    def ask(*words):
        return subprocess.run(words, capture_output=True, text=True).stdout.strip()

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
