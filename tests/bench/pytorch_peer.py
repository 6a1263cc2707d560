"""Trains a job of jobs/ in PyTorch, as quickly as we know how, and prints its speed and memory as JSON."""

import argparse
import array
import collections
import ctypes
import json
import os
import statistics
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import torch
from torch import distributed, nn
from torch.nn import functional

UNTIMED_STEPS = 5


def read_ids(path, by_characters):
    numbers = collections.defaultdict(lambda: len(numbers))
    ids = array.array("q")
    with path.open() as lines:
        for line in lines:
            ids.extend(numbers[token] for token in (line if by_characters else [*line.split(), "\n"]))
    return torch.tensor(ids), len(numbers)


class Network(nn.Module):
    """Its sampled softmax spares itself Congru's log-Q correction, bias and masking of hits."""

    def __init__(self, model, words):
        super().__init__()
        self.samples = model.get("samples", 0)
        width = model["hidden"]
        self.inputs = nn.Embedding(words, model["embedding"], sparse=self.samples > 0)
        self.gru = nn.GRU(model["embedding"], width, model["layers"])
        self.classes = nn.Embedding(words, width, sparse=True) if self.samples else nn.Linear(width, words)

    def forward(self, window, state):
        outputs, state = self.gru(self.inputs(window[:-1]), state)
        features, targets = outputs.flatten(end_dim=1), window[1:].flatten()
        if not self.samples:
            return functional.cross_entropy(self.classes(features), targets), state.detach()
        drawn = torch.rand(self.samples, device=window.device)
        negatives = self.classes.num_embeddings**drawn - 1
        wanted = (features * self.classes(targets)).sum(dim=1)
        others = features @ self.classes(negatives.long()).T
        logits = torch.cat((wanted[:, None], others), dim=1)
        return functional.cross_entropy(logits, torch.zeros_like(targets)), state.detach()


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


def train(rank, options, meeting):
    job = tomllib.loads(options.job.read_text())
    plan = job["train"]
    ids, words = read_ids(options.job.parent / job["data"]["train"], job["data"].get("tokens") == "char")
    lanes = ids[: len(ids) // plan["batch"] * plan["batch"]].view(plan["batch"], -1)
    own = lanes.chunk(options.ranks)[rank].T.contiguous().to(options.device)

    tune(options.threads, options.precision)
    network = Network(job["model"], words).to(options.device)
    parameters = list(network.parameters())
    if plan["optimizer"] == "adam":
        optimizer = torch.optim.Adam(parameters, plan["rate"], fused=True)
    else:
        optimizer = torch.optim.Adagrad(parameters, plan["rate"])
    if options.ranks > 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("gloo", meeting, world_size=options.ranks, rank=rank)
        network = nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)

    state, stamps = None, []
    for step in range(plan["steps"]):
        optimizer.zero_grad()
        with torch.autocast(options.device, torch.bfloat16, enabled=options.precision == "bf16"):
            loss, state = network(own.narrow(0, step * plan["length"], plan["length"] + 1), state)
        loss.backward()
        clip(parameters, plan["clip"])
        optimizer.step()
        loss.item()
        stamps.append(time.perf_counter())
    if rank == 0:
        timed = stamps[UNTIMED_STEPS - 1 :]
        seconds = statistics.median(end - begin for begin, end in zip(timed, timed[1:], strict=False))
        kibibytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        print(json.dumps({"tokens_per_second": plan["batch"] * plan["length"] / seconds, "peak_mib": kibibytes / 1024}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--ranks", type=int, default=1, help="above 1: DistributedDataParallel, over Gloo")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rank", type=int, help="be only this one of the ranks")
    parser.add_argument("--meeting", help="for --rank: the address of a file that all ranks share")
    given = parser.parse_args()
    if given.rank is not None:
        sys.exit(train(given.rank, given, given.meeting))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (given, Path(folder, "meeting").as_uri()), given.ranks)
