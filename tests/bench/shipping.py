"""What happens after training, beside the fastest peers. Each prints a table of docs/performance.md.

shipping.py deltas FOLDER | rows FOLDER | answers RUN LINES | http RUN LINES
"""

import io
import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy
from markdown import spread, table

import congru

CONGRU = Path(congru.__file__).with_name("congru")
ROWS, WIDTH = 10_000_000, 16


def seconds_of(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def zipf(generator, count, rows):
    return (rows ** generator.random(count)).astype(numpy.int64) * 618_031 % rows


def filled_store(rows, width, for_any_id):
    store = congru.Store(congru.Adagrad())
    store.declare_table("rows", None if for_any_id else rows, width, bound=1)
    for ids in numpy.array_split(numpy.arange(rows), 50):
        store.push("rows", numpy.full((len(ids), width), 0.01, numpy.float32), ids)
        store.step()
    return store


def change_a_hundredth(store, generator, rows, width):
    drawn = zipf(generator, rows // 10, rows)
    ids = drawn[numpy.sort(numpy.unique(drawn, return_index=True)[1])[: rows // 100]]
    store.push("rows", generator.standard_normal((len(ids), width), numpy.float32), ids)
    store.step()


def deltas(folder):
    def row(kind, for_any_id):
        generator, times, sizes = numpy.random.default_rng(0), [], []
        with filled_store(ROWS, WIDTH, for_any_id) as store:
            for _ in range(3):
                with tempfile.TemporaryDirectory(dir=folder) as saves:
                    whole = seconds_of(store.save, saves)
                    change_a_hundredth(store, generator, ROWS, WIDTH)
                    times.append(100 * seconds_of(store.save, saves) / whole)
                    first, second = (
                        sum(file.stat().st_size for file in step.iterdir())
                        for step in sorted(Path(saves).glob("saves/step-*"))
                    )
                    sizes.append(100 * second / first)
        return [kind, f"{whole:.2f}", spread(sizes, ".1f"), spread(times, ".1f")]

    table(
        ["Table", "A whole save, s", "The delta's bytes, %", "Its time, %"],
        (row("Fixed", False), row("For any id", True)),
    )


class Redis:
    """It sends ready requests and does not parse the replies, so no client could be quicker."""

    def __init__(self, folder, values):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        words = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
        self.server = subprocess.Popen(words, stdout=subprocess.DEVNULL)
        time.sleep(1)
        self.link, self.each = socket.create_connection(("127.0.0.1", port)), len(self.bulk(values[0].tobytes()))
        for ids in numpy.array_split(numpy.arange(len(values)), 1000):
            self.ask(self.request(b"MSET", *(word for id in ids for word in (b"%d" % id, values[id].tobytes()))), 5)

    @staticmethod
    def bulk(word):
        return b"$%d\r\n%s\r\n" % (len(word), word)

    def request(self, *words):
        return b"*%d\r\n" % len(words) + b"".join(map(self.bulk, words))

    def ask(self, request, size):
        self.link.sendall(request)
        self.link.recv(size, socket.MSG_WAITALL)


def private_bytes():
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def rows(folder):
    import torch

    count, width, generator, found = 2_000_000, 32, numpy.random.default_rng(0), []
    for kind, for_any_id in (("Fixed", False), ("For any id", True)):
        with tempfile.TemporaryDirectory(dir=folder) as saves:
            with filled_store(count, width, for_any_id) as store:
                for _ in range(11):
                    change_a_hundredth(store, generator, count, width)
                    store.save(saves)
            before = private_bytes()
            saved = congru.SavedModel(saves)
            share, values = 100 * (private_bytes() - before) / (4 * count * width), saved.pull("rows")
            redis, pulls = Redis(saves, values), []
            for _ in range(3):
                asked = [generator.integers(count, size=200) for _ in range(2000)]
                requests = [redis.request(b"MGET", *(b"%d" % id for id in ids)) for ids in asked]
                ours = statistics.median(seconds_of(saved.pull, "rows", ids) for ids in asked)
                pulls.append(
                    statistics.median(seconds_of(redis.ask, one, 6 + 200 * redis.each) for one in requests) / ours
                )
            redis.server.kill()
            tops, matrix = [], torch.from_numpy(values)
            for queries in (matrix[:1] + 1, matrix[:64] + 1):
                theirs = lambda: (queries @ matrix.T).topk(10)  # noqa: B023, E731
                tops.append(
                    spread([seconds_of(theirs) / seconds_of(saved.top, "rows", queries, 10) for _ in range(5)], ".1f")
                )
            found.append([kind, f"{1e6 * ours:.0f}", spread(pulls, ".1f"), *tops, f"{max(share, 0):.1f}"])
    table(
        [
            "Table",
            "`pull`, µs",
            "Over Redis",
            "`top` of 1 query, over PyTorch",
            "Of 64",
            "Private memory, % of the table",
        ],
        found,
    )


def answers(run, lines):
    import onnxruntime
    import torch

    import congru.torch

    class Recommend(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, ids):
            return self.inner.output(self.inner.gru(self.inner.embedding(ids))[0][:, -1]).topk(10).indices

    torch.set_num_threads(1), torch.set_grad_enabled(False), warnings.simplefilter("ignore")
    lines, model, predictor = Path(lines).read_text().splitlines(), congru.torch.load(run), congru.Predictor(run)
    module = model if predictor.kind == "classifier" else Recommend(model).eval()
    graph, options = io.BytesIO(), onnxruntime.SessionOptions()
    axes = {"ids": {0: "lane", 1: "time"}}
    torch.onnx.export(
        module, (model.encode(lines[0])[None],), graph, input_names=["ids"], dynamic_axes=axes, dynamo=False
    )
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.getvalue(), options)

    def with_peer(compute, texts):
        ids = sorted(map(model.encode, texts), key=len)
        for first in range(0, len(ids), 64):
            compute(torch.nn.utils.rnn.pad_sequence(ids[first : first + 64], batch_first=True))

    def figures(requests):
        peers = (module, lambda ids: session.run(None, {"ids": ids.numpy()}))
        turns = [
            [seconds_of(predictor.predict, one), *(seconds_of(with_peer, peer, one) for peer in peers)]
            for one in requests
        ]
        ours, *theirs = map(statistics.median, zip(*turns, strict=True))
        return ours, f"**{min(theirs) / ours:.2f}**"

    (single, over_one), (whole, over_all) = figures([line] for line in lines[:300]), figures([lines] * 3)
    header = ["Model", "One request, ms", "Over the faster peer", "Many, a second", "Over the faster peer"]
    table(header, [[predictor.kind, f"{1e3 * single:.3f}", over_one, f"{len(lines) / whole:,.0f}", over_all]])


def http(run, lines):
    lines, predictor = Path(lines).read_text().splitlines(), congru.Predictor(run)
    with tempfile.TemporaryDirectory() as folder:
        copy, script = (
            shutil.copytree(run, Path(folder, "model"), ignore=shutil.ignore_patterns("checkpoints")),
            Path(folder, "wrk.lua"),
        )
        bodies = ",".join(f"[==[{json.dumps({'instances': [line]})}]==]" for line in lines)
        script.write_text(
            f"local bodies, all, at = {{{bodies}}}, {{}}, 0\n"
            'function init() for i, body in ipairs(bodies) do all[i] = wrk.format("POST", nil, nil, body) end end\n'
            "function request() at = at % #all + 1 return all[at] end\n"
        )
        server = subprocess.Popen(
            [CONGRU, "serve", copy, "--port=0", "--device=cpu"], stderr=subprocess.PIPE, text=True
        )
        address, ratios, lost = re.search(r"http://\S+", server.stderr.readline())[0], [], 0
        for changes in (0, 0, 0, 10):
            wrk = subprocess.Popen(
                ["wrk", "-t1", "-c128", "-d6s", "-s", script, address], stdout=subprocess.PIPE, text=True
            )
            for _ in range(changes):
                time.sleep(0.5)
                Path(shutil.copy(copy / "model.safetensors", copy / "new")).rename(copy / "model.safetensors")
            report = wrk.communicate()[0]
            lost += sum(
                int(count)
                for line in re.findall("(?:Socket errors|responses):(.*)", report)
                for count in re.findall(r"\d+", line)
            )
            if not changes:
                served = float(re.search(r"Requests/sec:\s+(\S+)", report)[1])
                ratios.append(served * seconds_of(predictor.predict, lines) / len(lines))
        server.terminate()
    table(
        ["Model", "Requests a second", "Over the `Predictor`", "Lost"],
        [[predictor.kind, f"{served:,.0f}", spread(ratios), str(lost)]],
    )


if __name__ == "__main__":
    {"deltas": deltas, "rows": rows, "answers": answers, "http": http}[sys.argv[1]](*sys.argv[2:])
