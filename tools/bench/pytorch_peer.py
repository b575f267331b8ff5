#!/usr/bin/env python3
"""Times the work of `regroup bench` through PyTorch on GPU 0, and prints JSON, in microseconds.

Ranks that share a GPU are tensors of one process, combined with eager ops. The NCCL rows use
torch.distributed, whose all_reduce is always in place.
"""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

KIB = 1024
MIB = 1024 * KIB
RANKS = 4


def median_us(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs + 3):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[3:])


def random_floats(size: int, count: int) -> list[torch.Tensor]:
    return [torch.randn(size // 4, device="cuda") for _ in range(count)]


def eager_all_reduce(size: int) -> Callable[[], None]:
    inputs, outputs = random_floats(size, RANKS), random_floats(size, RANKS)

    def work() -> None:
        torch.add(inputs[0], inputs[1], out=outputs[0])
        for other in inputs[2:]:
            outputs[0].add_(other)
        for other in outputs[1:]:
            other.copy_(outputs[0])

    return work


def eager_group(tensors: int) -> Callable[[], None]:
    """With the foreach ops, which are PyTorch's own fusion."""
    inputs = [random_floats(4 * KIB, tensors) for _ in range(RANKS)]
    outputs = [random_floats(4 * KIB, tensors) for _ in range(RANKS)]

    def work() -> None:
        torch._foreach_copy_(outputs[0], inputs[0])
        for other in inputs[1:]:
            torch._foreach_add_(outputs[0], other)
        for other in outputs[1:]:
            torch._foreach_copy_(other, outputs[0])

    return work


def nccl_rank(rank: int, ranks: int, size: int, runs: int, folder: str) -> None:
    # The settings that regroup gives ranks which share a GPU.
    os.environ.update(
        NCCL_HOSTID=f"peer-{rank}",
        NCCL_SOCKET_IFNAME="=lo",
        NCCL_NET="Socket",
        NCCL_IB_DISABLE="1",
        NCCL_RAS_ENABLE="0",
    )
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=ranks)
    [data] = random_floats(size, 1)
    op = dist.ReduceOp.SUM if ranks == 1 else dist.ReduceOp.AVG
    taken = median_us(lambda: dist.all_reduce(data, op), runs)
    if rank == 0:
        with open(f"{folder}/time", "w") as file:
            json.dump(taken, file)
    dist.destroy_process_group()


def nccl_us(ranks: int, size: int, runs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(nccl_rank, (ranks, size, runs, folder), ranks, start_method="fork")
        with open(f"{folder}/time") as file:
            return float(json.load(file))


def main() -> None:
    # These fork, so they come before this process uses CUDA.
    report: dict[str, object] = {
        "nccl_small": nccl_us(1, 4 * KIB, 2000),
        "nccl_large": nccl_us(2, 64 * MIB, 30),
    }
    small = eager_all_reduce(4 * KIB)
    many = [eager_all_reduce(4 * KIB) for _ in range(256)]

    def all_at_once() -> None:
        for work in many:
            work()

    report |= {
        "latency": median_us(small, 2000),
        "rate": median_us(all_at_once, 20) / len(many),
        "group": median_us(eager_group(1000), 20),
        "sweep": {
            size: median_us(eager_all_reduce(size), 20) for size in (KIB * 4**i for i in range(10))
        },
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
