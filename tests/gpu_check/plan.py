"""The parts of the check, in their order. A new check of GPU code belongs here."""

import dataclasses
from collections.abc import Callable
from functools import partial

from cases import run_gtests
from kernel_profile import profile
from python_tests import python_tests
from report import Verdict
from sanitizer import sanitize
from speed import speed
from training import fortunes, reviews

SECONDS = 530
CLUSTERS = "OnGpus.HoldsClustersOfEachSize"


@dataclasses.dataclass(frozen=True)
class Part:
    stage: int  # Parts of one stage run side by side.
    seconds: float
    file: str
    name: str
    title: str
    function: Callable
    lanes: int = 1  # How many processes it runs at once.

    def within(self, seconds):
        return dataclasses.replace(self, seconds=seconds)


def devices(work):
    work.log(work.host.description)
    if not work.host.emulated and (smi := work.host.tool("nvidia-smi")):
        work.run([smi])
    run_gtests(work, CLUSTERS, "Capabilities.*Cuda*")


def nccl(work):
    if len(work.host.gpus) > 1:
        return run_gtests(work, "NcclOnOneGpu.*", "NcclOnEveryGpu.*")
    work.record("NcclOnEveryGpu", Verdict.UNAVAILABLE, "it needs two GPUs")
    run_gtests(work, "NcclOnOneGpu.*")


def gtests(*patterns):
    return lambda work: run_gtests(work, *patterns)


def test(name, title, function, lanes=1, file="tests.log"):
    return Part(1, 140, file, name, title, function, lanes)


def sanitizer(tool, title):
    return Part(2, 80, "sanitizer.log", tool, f"compute-sanitizer, for {title}", partial(sanitize, tool=tool), 4)


def table(stage, seconds, name, title, part_of_bench):
    return Part(stage, seconds, "speed.md", name, title, partial(speed, name=part_of_bench))


# After the devices, the longest tests come first, for a host with too few cores to start all at once.
_PARTS = (
    test("devices", "Resident clusters, and every kernel at every precision", devices, 2, file="devices.log"),
    test("kinds", "Each kind against the CPU", gtests("Gpus/KindOnGpus.*", f"OnGpus.*-{CLUSTERS}"), 5),
    test("fortunes", "examples/fortunes.toml, with a server", fortunes, file="training.log"),
    test("full-size", "The cluster kernel, a resume and graphs, at full size", gtests("AtFullSize.*"), 3),
    test("operations", "Every operation, against float64 loops", gtests("Conformance/*/cuda*"), 3),
    test("python", "The Python package", python_tests, 8, file="python.log"),
    test("values", "Small jobs, against PyTorch's values", gtests("Jobs/*_cuda"), 2),
    test("training", "Training against the CPU, and checkpoints moved each way", gtests("Training/*/cuda"), 2),
    test("predicting", "Predicting from many threads", gtests("Kinds/Predictors.*_cuda"), 2),
    test("nccl", "NCCL between two processes on one GPU, and across all GPUs", nccl, 2),
    test("reviews", "The README's classifier", reviews, file="training.log"),
    sanitizer("memcheck", "bad addresses"),
    sanitizer("racecheck", "races in shared memory"),
    sanitizer("synccheck", "misused barriers"),
    table(3, 185, "speed", "Whole steps, against PyTorch's", "gpu"),
    table(4, 45, "gru", "The GRU alone, against cuDNN's", "gpu-gru"),
    table(5, 25, "clicks", "The click model, against PyTorch's", "gpu-clicks"),
    Part(6, 50, "profile.txt", "profile", "Nsight Compute on a step of char and of large", profile),
)
PARTS = {part.name: part for part in _PARTS}
# What runs without --report: the tests that need nothing but the programs.
TESTS = [part.name for part in _PARTS if part.file in ("devices.log", "tests.log")]
