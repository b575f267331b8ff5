#!/usr/bin/env python3
"""Plots `regroup bench all_reduce --json` beside the output of pytorch_peer.py, as SVG."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def size_label(size: int) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size} {unit}"
        size //= 1024
    return f"{size} GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sweep", "pytorch", "output"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    sweep = json.loads(paths.sweep.read_bytes())
    peer = json.loads(paths.pytorch.read_bytes())

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "regroup"}
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    sizes = [row["size"] for row in sweep["rows"]]
    for key, label in (("out_of_place", "out of place"), ("in_place", "in place, all or nothing")):
        times = [row[key]["time_us"] for row in sweep["rows"]]
        axes.loglog(sizes, times, marker="o", label=f"regroup, {label}")
    eager = peer["sweep"]
    axes.loglog(list(map(int, eager)), list(eager.values()), "s--", label="PyTorch eager")

    axes.minorticks_off()
    axes.set_xticks(sizes, [size_label(size) for size in sizes], fontsize=8)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(
        title=f"all_reduce of f32, {sweep['ranks']} ranks on one {peer['gpu']}",
        xlabel="size of each rank's buffer",
        ylabel="time (µs)",
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(paths.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
