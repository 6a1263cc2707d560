"""congru serve, on loopback."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
import unittest
from pathlib import Path

from scripts import CONGRU, ScriptTest

FORMATS = Path(__file__).parents[1] / "formats"
PREDICT = "/v1/models/run:predict"


class Serve(ScriptTest):
    def start(self, kind, *flags):
        shutil.copytree(FORMATS / kind, self.folder, dirs_exist_ok=True)
        words = [CONGRU, "serve", "run/", "--port=0", "--device=cpu", *flags]
        self.server = self.enterContext(subprocess.Popen(words, cwd=self.folder, stderr=subprocess.PIPE, text=True))
        self.addCleanup(self.server.kill)
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)/v1/models/", self.server.stderr.readline())[1])
        self.lines = (self.folder / "input.txt").read_text().splitlines()

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)
        self.addCleanup(connection.close)
        return connection

    def ask(self, body, path=PREDICT, connection=None):
        connection = connection or self.connect()
        connection.request(
            "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body
        )
        response = connection.getresponse()
        return response.status, response.read().decode() if path == "/metrics" else json.load(response)

    def predicted(self, *flags):
        words = [CONGRU, "predict", "run", "input.txt", "--json", "--device=cpu", *flags]
        return list(map(json.loads, subprocess.check_output(words, cwd=self.folder).splitlines()))

    def together(self, work, count):
        threads = [threading.Thread(target=work, args=(number,)) for number in range(count)]
        for thread in threads:
            thread.start()
        return lambda: [thread.join() for thread in threads]

    def test_each_kind_answers_as_predict_does_alone_and_in_batches(self):
        for kind in ("1/language", "2/translator", "3/classifier", "3/recommender"):
            with self.subTest(kind):
                self.new_folder()
                self.start(kind)
                expected, answers = self.predicted(), []

                def ask(_, answers=answers):
                    answers += [self.ask({"instances": self.lines})[1]["predictions"] for _ in range(5)]

                self.together(ask, 8)()
                self.assertEqual(answers, [expected] * 40)
        top = self.predicted("--top=2")
        status, answer = self.ask({"instances": [self.lines[0].split()], "parameters": {"top": 2}})
        self.assertEqual((status, answer["predictions"][0]["top"]), (200, top[0]["top"]))

    def test_what_it_refuses_has_a_status_and_a_cause(self):
        self.start("3/classifier", "--max-bytes=300000", "--queue=5", "--name=a b")
        path, connection = "/v1/models/a%20b:predict", self.connect()
        for body, status, cause in (
            ("{", 400, "not JSON"),
            (b'{"instances": ["\xff"]}', 400, "UTF-8"),
            ("[]", 400, "list of instances"),
            ({"instances": ["a", 1]}, 400, r"instances\[1\] must be a text"),
            ('{"instances": ' + "[" * 100_000 + "]" * 100_000 + "}", 400, r"instances\[0\]"),
            ({"instances": ["a"], "top": 1}, 400, '"parameters"'),
            ({"instances": ["a"], "parameters": {"top": -1}}, 400, "whole number"),
            ({"instances": ["a"], "parameters": {"beam": 2}}, 400, "means nothing to a classifier"),
            ({"instances": ["a"] * 6}, 413, "over 5 instances"),
            ({"instances": ["a" * 3_000_000]}, 413, "over 300,000 bytes"),
            (None, 405, "takes POST"),
        ):
            with self.subTest(cause):
                found = self.ask(body, path, connection)
                self.assertEqual(found[0], status)
                self.assertRegex(found[1]["error"], cause)
        self.assertEqual(self.ask({"instances": []})[0], 404)
        self.assertEqual(self.ask(iter([b'{"instances": [{"te', b'xt": "a"}]}']), path)[0], 200)
        with socket.create_connection(("127.0.0.1", self.port)) as raw:
            raw.sendall(b"\x16\x03 hello\r\n\r\n")
            self.assertIn(b" 400 ", raw.recv(99))
        health = self.ask(None, "/v1/models/a%20b")[1]
        self.assertEqual((health["ready"], health["model_version_status"][0]["state"]), (True, "AVAILABLE"))
        metrics = self.ask(None, "/metrics")[1]
        for line in (
            'congru_requests_total{code="413"} 2',
            "congru_instances_total 1",
            "congru_request_seconds_count 1",
        ):
            self.assertIn(line + "\n", metrics)

    def test_overload_is_a_503(self):
        self.start("1/language", "--queue=200", "--length=2000")
        statuses = []
        self.together(lambda _: statuses.append(self.ask({"instances": ["a"] * 200})[0]), 200)()
        self.assertEqual(set(statuses), {200, 503})

    def test_it_follows_its_run_and_ends_without_losing_a_request(self):
        self.start("3/classifier")
        answers, faults = [], []

        def ask(_):
            connection = self.connect()
            try:
                while True:
                    answers.append(self.ask({"instances": self.lines}, connection=connection))
            except ConnectionRefusedError:
                pass
            except OSError as error:
                faults.append(error)

        wait = self.together(ask, 4)
        self.addCleanup(wait)
        self.addCleanup(self.server.kill)
        (self.folder / "run/model.safetensors").write_bytes(b"torn")
        self.assertIn("still serving step", self.server.stderr.readline())
        (self.folder / "run/model.safetensors").unlink()
        for steps in (12, 14):
            words = [CONGRU, "train", "job.toml", "--out=run", f"--set=train.steps={steps}", "--set=train.keep=last"]
            subprocess.run(words, cwd=self.folder, check=True, capture_output=True)
            deadline = time.monotonic() + 60
            while answers[-1][1]["step"] != steps and time.monotonic() < deadline:
                time.sleep(0.05)
            self.assertEqual(self.ask({"instances": self.lines})[1], {"predictions": self.predicted(), "step": steps})
        self.server.send_signal(signal.SIGTERM)
        self.assertEqual(self.server.wait(60), 0)
        wait()
        self.assertEqual((faults, {status for status, _ in answers}), ([], {200}))


if __name__ == "__main__":
    unittest.main()
