"""Trains a job of jobs/ in PyTorch, as quickly as we know how, and prints its speed and memory as JSON.

With --serve, it reads a request from each line of its input, and answers it as `measure` does.
"""

import argparse
import array
import collections
import ctypes
import functools
import gc
import itertools
import json
import math
import os
import statistics
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import peer_gpu
import torch
from torch import distributed, nn
from torch.nn import functional
from workloads import UNTIMED_STEPS


@functools.cache
def read_ids(path, by_characters):
    numbers = collections.defaultdict(lambda: len(numbers))
    ids = array.array("q")
    with path.open() as lines:
        for line in lines:
            ids.extend(numbers[token] for token in (line if by_characters else [*line.split(), "\n"]))
    return torch.tensor(ids), len(numbers)


class Network(nn.Module):
    """Its sampled softmax spares itself Congru's log-Q correction, bias and masking of hits."""

    def __init__(self, model, words, lanes, multiple=1):
        super().__init__()
        self.samples = model.get("samples", 0)
        width, classes = model["hidden"], -(-words // multiple) * multiple
        self.inputs = nn.Embedding(words, model["embedding"], sparse=self.samples > 0)
        self.gru = nn.GRU(model["embedding"], width, model["layers"])
        self.classes = nn.Embedding(words, width, sparse=True) if self.samples else nn.Linear(width, classes)
        if not self.samples:
            # This masks the padding at no cost: it gets a probability of 0, and so no gradient.
            self.classes.bias.data[words:] = -1e4
        # Not a buffer, which DistributedDataParallel would broadcast.
        self.state = torch.zeros(model["layers"], lanes, width)

    def forward(self, window):
        outputs, state = self.gru(self.inputs(window[:-1]), self.state.clone())
        self.state.copy_(state.detach())
        features, targets = outputs.flatten(end_dim=1), window[1:].flatten()
        if not self.samples:
            return functional.cross_entropy(self.classes(features), targets)
        drawn = torch.rand(self.samples, device=window.device)
        negatives = self.classes.num_embeddings**drawn - 1
        wanted = (features * self.classes(targets)).sum(dim=1)
        others = features @ self.classes(negatives.long()).T
        logits = torch.cat((wanted[:, None], others), dim=1)
        return functional.cross_entropy(logits, torch.zeros_like(targets))


def clip(parameters, most):
    """clip_grad_norm_ takes no sparse gradient."""
    gradients = []
    for parameter in parameters:
        if parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
        gradients.append(parameter.grad.values() if parameter.grad.is_sparse else parameter.grad)
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    torch._foreach_mul_(gradients, torch.clamp(most / (norm + 1e-6), max=1))


def tune(threads, precision):
    # glibc would hand each step's large blocks back to the kernel, and fault them in again.
    for option, value in ((-1, 2**31 - 1), (-4, 0)):  # M_TRIM_THRESHOLD, M_MMAP_MAX
        ctypes.CDLL(None).mallopt(option, value)
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "fp32"


def load(path, device, steps=None, multiple=1, rank=0, ranks=1):
    """The job's [train] table, its network, and this rank's batch for each step. A reader gets one epoch."""
    job = tomllib.loads(path.read_text())
    plan, data = job["train"], path.parent / job["data"]["train"]
    if job["model"].get("kind") == "reader":
        import peer_reader  # It needs the package, which the other jobs do not.

        batches, words = peer_reader.read_batches(data, plan["batch"])
        with torch.device(device):
            network = peer_reader.Reader(job["model"], words)
        return plan, network, [[part.to(device) for part in batch] for batch in batches]
    ids, words = read_ids(data, job["data"].get("tokens") == "char")
    lanes = ids[: len(ids) // plan["batch"] * plan["batch"]].view(plan["batch"], -1)
    own, length = lanes.chunk(ranks)[rank].T.contiguous().to(device), plan["length"]
    with torch.device(device):
        network = Network(job["model"], words, own.shape[1], multiple)
    return plan, network, [[own.narrow(0, at * length, length + 1)] for at in range(steps or plan["steps"])]


def make_step(plan, network, precision, capturable=False):
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if plan["optimizer"] == "adam":
        optimizer = torch.optim.Adam(parameters, plan["rate"], fused=True, capturable=capturable)
    else:
        optimizer = torch.optim.Adagrad(parameters, plan["rate"])

    def step(*batch):
        optimizer.zero_grad()
        # A graph must hold the conversions of the weights, which autocast's cache could keep out of it.
        with torch.autocast(batch[0].device.type, torch.bfloat16, precision == "bf16", cache_enabled=not capturable):
            loss = network(*batch)
        loss.backward()
        clip(parameters, plan["clip"])
        optimizer.step()
        return loss.detach()

    return step


def median_seconds(step, batches):
    """Of a step whose loss reaches the host, as Congru's does."""
    stamps = []
    for batch in batches:
        if not math.isfinite(step(*batch).item()):
            raise ArithmeticError(f"the loss of step {len(stamps) + 1} is not finite")
        stamps.append(time.perf_counter())
    return statistics.median(end - begin for begin, end in itertools.pairwise(stamps[UNTIMED_STEPS - 1 :]))


def measure(job, precision, steps, device, graphed):
    """One run for the GPUs' table. On the CPU it only rehearses the code."""
    on_gpu = device == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    tune(1, precision)
    plan, network, batches = load(Path(job), device, steps, multiple=8)
    if precision == "bf16":
        peer_gpu.use_bfloat16_grus(network)
    step = make_step(plan, network, precision, capturable=graphed)
    gru = peer_gpu.observe_grus(network, lambda: step(*batches[0]))
    if graphed:
        step = peer_gpu.Graphs(step, batches)
    if len(batches) < steps:
        # In an epoch before the timed one, the allocator and the libraries meet each of a reader's shapes.
        for batch in batches:
            step(*batch)
        batches = [batches[0]] * UNTIMED_STEPS + batches
    seconds = median_seconds(step, batches)
    return {"step_seconds": seconds, "gru": gru, "peak_bytes": torch.cuda.max_memory_reserved() if on_gpu else 0}


def serve():
    """One process takes all jobs, since PyTorch is slower to start than most of them are to run."""
    print(json.dumps({"version": torch.__version__, "has_gpu": torch.cuda.is_available()}), flush=True)
    for line in sys.stdin:
        answer = measure(**json.loads(line))
        gc.collect()
        torch.cuda.empty_cache()
        print(json.dumps(answer), flush=True)


def train(rank, options, meeting):
    tune(options.threads, options.precision)
    plan, network, batches = load(options.job, "cpu", rank=rank, ranks=options.ranks)
    if options.ranks > 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("gloo", meeting, world_size=options.ranks, rank=rank)
        network = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    seconds = median_seconds(make_step(plan, network, options.precision), batches)
    if rank == 0:
        kibibytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        print(json.dumps({"tokens_per_second": plan["batch"] * plan["length"] / seconds, "peak_mib": kibibytes / 1024}))


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        sys.exit(serve())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--ranks", type=int, default=1, help="above 1: DistributedDataParallel, over Gloo")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rank", type=int, help="be only this one of the ranks")
    parser.add_argument("--meeting", help="for --rank: the address of a file that all ranks share")
    given = parser.parse_args()
    if given.rank is not None:
        sys.exit(train(given.rank, given, given.meeting))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (given, Path(folder, "meeting").as_uri()), given.ranks)
