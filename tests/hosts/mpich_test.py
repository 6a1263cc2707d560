"""MPICH on three real hosts."""

import os

import network
from any_mpi import AnyMpi
from network import CONGRU


class Mpich(AnyMpi, network.Hosts):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.use_as_mpirun("mpirun.mpich")
        os.environ["HYDRA_LAUNCHER"] = "ssh"

    def test_train_takes_the_hosts_that_mpirun_knows(self):
        (self.folder / "machines").write_text("a:2\nb:2\nc:2\n")
        words = ("env", "HYDRA_HOST_FILE=machines", CONGRU, "train", "job.toml", "--launcher", "mpi")
        self.expect_whole_run(self.start(*words, "--out", self.out))

    def test_ranks_do_not_take_the_name_of_the_slurm_node_that_mpirun_ran_on(self):
        train = (CONGRU, "train", "job.toml", "--launcher", "mpi", "--out", self.out)
        self.expect_whole_run(self.start("env", "SLURMD_NODENAME=head", "mpirun", "--host", "a,b,c", *train))


if __name__ == "__main__":
    network.main("mpirun.mpich")
