"""Open MPI on three real hosts."""

import os
import signal

import network
from network import CONGRU, EXAMPLES


class Mpi(network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        os.environ.update(
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_oob_tcp_if_include="10.77.0.0/24",
            OMPI_MCA_orte_tmpdir_base="/run",
        )

    def test_the_example_trains_under_mpirun(self):
        self.expect_whole_run(self.start(EXAMPLES / "mpi.sh", "hosts", "job.toml", "--out", self.out))

    def test_train_starts_mpirun_on_its_hosts(self):
        self.expect_whole_run(self.train("--launcher", "mpi", "--hostfile", "hosts"))

    def test_bench_works_under_mpirun(self):
        self.expect_bench("mpirun", "--host", "a,b,c", launcher=("--launcher", "mpi"))

    def test_run_starts_a_users_program_through_mpirun(self):
        self.expect_own_program(launcher=("--launcher", "mpi", "--hostfile", "hosts"))

    def test_a_signal_to_mpirun_too_saves(self):
        endless = ("--set", "train.steps=1000000", "--set", "train.checkpoint_steps=none")
        process = self.train("--launcher", "mpi", "--hostfile", "hosts", *endless)
        self.await_progress()
        with self.slow_save():
            self.signal_everything(signal.SIGTERM)
        self.expect_end(process, 128 + signal.SIGTERM)
        self.expect_saved()

    def test_train_takes_the_hosts_that_mpirun_knows(self):
        words = ("env", "OMPI_MCA_orte_default_dash_host=a,b,c", CONGRU, "train", "job.toml", "--launcher", "mpi")
        self.expect_whole_run(self.start(*words, "--out", self.out))

    def test_ranks_that_are_bound_to_a_core_and_share_a_host_make_one_unbound_agent(self):
        mpirun = ("mpirun", "--host", "a:2,b:2", "--bind-to", "hwthread:overload-allowed")
        train = (CONGRU, "train", "job.toml", "--launcher", "mpi", "--out", self.out, "--set", "train.steps=1000000")
        process = self.start(*mpirun, *train)
        self.await_progress()
        tasks = self.tasks()
        self.assertEqual(sorted(tasks), ["scheduler", "server/0", "server/1", "worker/0", "worker/1"])
        for name in ("worker/0", "worker/1"):
            self.assertLessEqual(os.sched_getaffinity(0), os.sched_getaffinity(tasks[name]["pid"]))
        os.kill(tasks["scheduler"]["pid"], signal.SIGINT)
        self.expect_end(process, 128 + signal.SIGINT)


if __name__ == "__main__":
    network.main("mpirun")
