"""Open MPI on three real hosts."""

import os
import signal

import network
from any_mpi import AnyMpi
from network import CONGRU


class OpenMpi(AnyMpi, network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.use_as_mpirun("mpirun.openmpi")
        os.environ.update(
            OMPI_ALLOW_RUN_AS_ROOT="1",
            OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
            OMPI_MCA_oob_tcp_if_include="10.77.0.0/24",
            OMPI_MCA_orte_tmpdir_base="/run",
            # Version 5's names.
            PRTE_MCA_oob_tcp_if_include="10.77.0.0/24",
            PRTE_MCA_prte_tmpdir_base="/run",
        )

    def test_train_takes_the_hosts_that_mpirun_knows(self):
        hosts = self.base / "default-hosts"
        hosts.write_text("a\nb\nc\n")
        known = (f"OMPI_MCA_orte_default_hostfile={hosts}", f"PRTE_MCA_prte_default_hostfile={hosts}")
        words = ("env", *known, CONGRU, "train", "job.toml", "--launcher", "mpi")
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
    network.main("mpirun.openmpi")
