"""Stands in for congru, congru_tests, compute-sanitizer or ncu on a real GPU, by the name that it is called by.

MOCK_TESTS lists tests, whose names say how they end. MOCK_TOOL says how a tool ends.
"""

import csv
import fnmatch
import json
import os
import subprocess
import sys
import time
from pathlib import Path

words, mood = sys.argv[1:], os.getenv("MOCK_TOOL")


def after(flag):
    return words[words.index(flag) + 1]


def congru():
    print(json.dumps({"gpus": [{"name": "Mock"}]}) if "--json" in words else "cuda:0   Mock")


def congru_tests():
    wanted, _, unwanted = next(word for word in words if "filter" in word).split("=")[1].partition("-")

    def among(name, patterns):
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns.split(":"))

    for name in (name for name in os.environ["MOCK_TESTS"].split() if among(name, wanted) > among(name, unwanted)):
        if "--gtest_list_tests" in words:
            print(name.replace(".", ".\n  ") + "  # GetParam() = 1")
            continue
        print(f"[ RUN      ] {name}", flush=True)
        if "Hangs" in name:
            child = subprocess.Popen(["sleep", "100"], start_new_session=True)
            print(f"child {child.pid}", flush=True)
            time.sleep(100)
        if "Crashes" in name:
            os._exit(7)
        word = " FAILED " if "Fails" in name else " SKIPPED" if "Skips" in name else "      OK"
        print(f"[ {word} ] {name}{', where GetParam() = 1' * ('Fails' in name)} (1 ms)", flush=True)


def compute_sanitizer():
    print("========= COMPUTE-SANITIZER", flush=True)
    if mood == "refuses":
        sys.exit("========= Error: Device not supported. Please refer to the documentation")
    subprocess.run(words[-3:], check=True)
    if "--tool=racecheck" in words:
        # A warning does not change its status.
        count = int(mood == "finds")
        print(f"========= RACECHECK SUMMARY: {count} hazards displayed (0 errors, {count} warnings)")
    elif mood == "finds" and "--tool=memcheck" in words:
        print("========= Invalid __global__ write of size 4 bytes\n========= ERROR SUMMARY: 1 error")
        sys.exit(9)
    else:
        print("========= ERROR SUMMARY: 0 errors")


def ncu():
    assert after("--clock-control") == "none" and Path(after("bench")).exists()
    with open(after("--log-file"), "w") as file:
        print("==PROF== Connected to process 7", file=file)
        if mood == "refuses":
            print("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", file=file)
            sys.exit(1)
        table = csv.writer(file, quoting=csv.QUOTE_ALL)
        table.writerow(["ID", "Kernel Name", "Block Size", "Grid Size", "Metric Name", "Metric Unit", "Metric Value"])
        step = ["cell(float *, int)"] * 4 + ["softmax<1, 2>()"]
        for launch in range(0 if mood == "finds" else int(after("--launch-count"))):
            for metric, value in zip(after("--metrics").split(","), ("2,000", "1,000,000", "n/a", "64"), strict=True):
                table.writerow([launch, step[(launch + 2) % 5], "(256, 1, 1)", "(8, 1, 1)", metric, "", value])


globals()[Path(sys.argv[0]).name.replace("-", "_")]()
