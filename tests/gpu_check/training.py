"""The README's examples, trained on the GPUs."""

import json

from host import ROOT
from report import Verdict
from work import Ended, require

COMPARED_STEPS = 60
TOLERANCE = 1e-3


def train(work, name, *words, **options):
    """The run's folder, what Congru said, and the run's events."""
    run = work.host.scratch / name
    said = "\n".join(work.output(work.host.congru, "train", *words, "--out", run, **options))
    events = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    events = [event for event in events if event["event"] != "checkpoint"]
    require(all(event["event"] != "lost" for event in events), "a process was lost and replaced", said.splitlines())
    return run, said, events


def losses(events, kind):
    return [event["loss"] for event in events if event["event"] == kind]


def classify_reviews(work):
    shorter = ["--set=train.steps=150", "--set=model.hidden=16", "--gpus=0"] if work.host.emulated else []
    run, said, _ = train(work, "reviews", ROOT / "examples/reviews.csv", "--kind=classifier", *shorter)
    require("cuda:0" in said, "it has not used a GPU", said.splitlines())
    output = work.output(work.host.congru, "predict", run, given="a fine film\na dull film\n")
    answers = [line for line in output if line in ("good", "bad")]
    require(answers == ["good", "bad"], "it does not call a fine film good and a dull one bad", output)


def reviews(work):
    work.check("train and predict", classify_reviews)


def train_fortunes(work, name, device, *keys, **options):
    """With a server. No GPU serves two workers, so there are two only where each can have NCCL."""
    workers = 2 if len(work.host.gpus) >= 4 else 1
    replicas = min(len(work.host.gpus), 8) // workers
    flags = [f"--device={device}", f"--workers={workers}", "--servers=1", "--set=train.slices=2"]
    flags += [f"--replicas={replicas}" if device == "cuda" else "--threads=1", *(f"--set={key}" for key in keys)]
    run, said, events = train(work, name, ROOT / "examples/fortunes.toml", *flags, **options)
    for gpu in range(workers * replicas if device == "cuda" else 0):
        require(f"cuda:{gpu}" in said, f"it has not used cuda:{gpu}", said.splitlines())
    return run, events


def follow_the_cpu(work):
    # Without clusters of blocks, this job takes cuDNN and graphs, which the rehearsal's small jobs do not reach.
    settings = work.host.environment.get("CONGRU_EMULATOR", "")
    older = {"CONGRU_EMULATOR": f"architecture=80 {settings}"} if work.host.emulated else {}
    steps = f"train.steps={COMPARED_STEPS}"
    actual, expected = (train_fortunes(work, device, device, steps, **older)[1] for device in ("cuda", "cpu"))
    require([event["event"] for event in actual] == ["step"] * COMPARED_STEPS + ["eval"], "steps are missing")
    for own, cpus in zip(actual, expected, strict=True):
        difference = f"at step {own['step']}, the loss is {own['loss']}, and the CPU's is {cpus['loss']}"
        require(abs(own["loss"] - cpus["loss"]) <= TOLERANCE, difference)
    require(actual[-1]["loss"] < actual[0]["loss"] - 0.6, f"the loss only fell to {actual[-1]['loss']}")


def learn_to_the_end(work):
    run, events = train_fortunes(work, "fortunes", "cuda", deadline=work.deadline)
    first, last = losses(events, "step")[0], losses(events, "eval")[-1]
    work.report.say(f"  fortunes: the loss fell from {first:.3f} to {last:.3f} on the held-out text")
    require(last < first / 2, f"the loss only fell to {last}")
    require(any(work.output(work.host.congru, "predict", run, given="The \n")), "it continues no text")


def fortunes(work):
    if not (ROOT / "build/fortunes.txt").exists():
        raise Ended(Verdict.MISSING, "there is no text; bazel-free-scripts/test makes it")
    work.check(f"{COMPARED_STEPS} steps against the CPU", follow_the_cpu)
    if not work.host.emulated:
        work.check("the whole job", learn_to_the_end)
