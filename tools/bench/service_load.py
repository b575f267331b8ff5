#!/usr/bin/env python3
"""Loads example-http_service with wrk, kills a worker every second, and plots the latency."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

from matplotlib import pyplot

CONNECTIONS = 8
BIN_SECONDS = 0.2

# When a request was sent, how long it took, and whether its reply was right.
Sample = tuple[float, float, bool]


def get(port: int, path: str) -> str:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    return connection.getresponse().read().decode().strip()


def await_port(service: subprocess.Popen[bytes], log: Path) -> int:
    while service.poll() is None:
        found = re.search(r"listening on port (\d+)\n", log.read_text())
        if found and get(int(found[1]), "/healthz") == "ready":
            return int(found[1])
        time.sleep(0.05)
    sys.exit(log.read_text())


def load(port: int, seconds: int, folder: str) -> tuple[list[float], str]:
    """Returns the times of the kills, and what wrk has printed."""
    command = ["wrk", f"-t{CONNECTIONS}", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=30s"]
    script = str(Path(__file__).with_suffix(".lua"))
    command += ["--latency", "-s", script, f"http://127.0.0.1:{port}", "--", folder]
    kills = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        start = time.monotonic()
        for second in range(1, seconds):
            time.sleep(max(0, start + second - time.monotonic()))
            # On the direct engine, the first rank's worker runs the all-reduce.
            if pid := int(get(port, "/workers").split()[0]):
                kills.append(time.monotonic())
                os.kill(pid, signal.SIGKILL)
        return kills, wrk.communicate()[0]


def plot(samples: list[Sample], kills: list[float], title: str, output: Path) -> None:
    start = min(samples)[0]
    bins: dict[int, list[float]] = {}
    for asked, took, _ in sorted(samples):
        bins.setdefault(int((asked - start) / BIN_SECONDS), []).append(1000 * took)
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "regroup"}
    figure, axes = pyplot.subplots(figsize=(7, 3.5), layout="constrained")
    times = [(number + 0.5) * BIN_SECONDS for number in bins]
    axes.plot(times, [max(each) for each in bins.values()], label="slowest")
    axes.plot(times, [sorted(each)[len(each) // 2] for each in bins.values()], label="median")
    marks = [kill - start for kill in kills]
    axes.vlines(marks, 0, 0.04, "red", transform=axes.get_xaxis_transform(), label="SIGKILL")
    axes.set_ylim(bottom=0)
    axes.set(title=title, xlabel="time (s)", ylabel=f"latency (ms), in each {BIN_SECONDS} s")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output, metadata={"Date": None, "Creator": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--title", default="")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        command = [given.service, "--port=0", "--regroup.max-restarts=70"]
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as service:
            try:
                kills, report = load(await_port(service, log), given.seconds, folder)
            finally:
                service.terminate()
        lines = (line for path in Path(folder).glob("[0-9]*") for line in path.open())
        samples = [(float(a), float(b), c == "1") for a, b, c in map(str.split, lines)]
    failed = sum(not right for _, _, right in samples)
    print(f"{report}{len(samples)} requests, {len(kills)} kills, {failed} failed or wrong")
    plot(samples, kills, given.title, given.output)
    return 1 if failed or "Socket errors" in report else 0


if __name__ == "__main__":
    sys.exit(main())
