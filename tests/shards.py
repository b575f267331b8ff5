#!/usr/bin/env python3
"""Runs the suite with each test file in a process of its own, several at a time."""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

TOTALS = re.compile(r"^(\d+) passed, (\d+) failed, (\d+) skipped$", re.MULTILINE)
# These need the card, or 9 GiB, to themselves.
ALONE = ["[whole_gpu]", "[large]"]
# These files run a second time, against a served world. With this variable set, all run only so.
SERVED = "REGROUP_TEST_SERVED"
ALSO_SERVED = (
    "barrier buffer deadline device event host_buffer join kernel lease named_buffer pending "
    "sequence shrink stored_sequence task team typed_task"
)


@dataclass
class Totals:
    passed: int = 0
    failed: int = 0
    skipped: int = 0


def run_shard(program: str, name: str, spec: str, served: bool = SERVED in os.environ) -> Totals:
    """Prints all that a failing shard has said. One that crashes counts as one failure."""
    began = time.monotonic()
    done = subprocess.run(
        [program, "--filenames-as-tags", spec + "~[local]" * served],
        env=os.environ | ({SERVED: "1"} if served else {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    found = TOTALS.search(done.stdout)
    totals = Totals(*map(int, found.groups())) if found else Totals()
    if done.returncode != 0 or not found:
        totals.failed = max(totals.failed, 1)
    shown = [
        line for line in done.stdout.splitlines() if totals.failed or line.startswith("skipped: ")
    ]
    verdict = f"FAILED with status {done.returncode}" if totals.failed else "ok"
    print("\n".join([*shown, f"{name}: {verdict}, {time.monotonic() - began:.0f} s"]), flush=True)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="regroup-tests")
    # Processes take turns on a GPU, and NCCL's kernels spin. On the host, tests often wait.
    on_gpu = os.path.exists("/dev/nvidiactl") and os.getenv("REGROUP_TEST_BACKEND") != "host"
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=1 if on_gpu else min(cores + 1, 8))
    given = parser.parse_args()

    shared = "".join(f"~{tag}" for tag in (*ALONE, "[.]"))  # A file's tag would show hidden tests.
    listing = [given.program, "--filenames-as-tags", "--list-tags", shared]
    # Catch2 2 exits with the number of tags.
    tags = subprocess.run(listing, capture_output=True, text=True, check=False).stdout
    files = re.findall(r"\[#(\w+)\]", tags)
    if not files:
        sys.exit(f"{given.program} lists no tests")
    runs = [(f, f"[#{f}]{shared}", SERVED in os.environ) for f in files]
    if SERVED not in os.environ:
        runs += [(f"{f}_test, served", f"[#{f}_test]{shared}", True) for f in ALSO_SERVED.split()]
    with ThreadPoolExecutor(given.jobs) as pool:
        shards = list(pool.map(lambda run: run_shard(given.program, *run), runs))
    shards.append(run_shard(given.program, " ".join(ALONE), ",".join(ALONE)))

    failed = sum(shard.failed for shard in shards)
    passed, skipped = sum(s.passed for s in shards), sum(s.skipped for s in shards)
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
