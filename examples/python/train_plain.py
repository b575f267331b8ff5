"""train.py without regroup, in which one dead process ends the run.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train_plain.py
"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from training import STEPS, digest, make_net, make_optimizer, make_schedule, train_step


class Trainer:
    def __init__(self, rank: int, device: torch.device) -> None:
        self.device = device
        torch.manual_seed(rank)
        self.net = make_net().to(device)
        self.adam = make_optimizer(self.net)
        self.schedule = make_schedule(self.adam)
        self.ddp = DistributedDataParallel(self.net)

    def step(self) -> float:
        return train_step(self.ddp, self.adam, self.schedule, self.device)

    def digest(self) -> str:
        return digest(self.net)


if __name__ == "__main__":
    gpus = torch.cuda.device_count()
    dist.init_process_group("nccl" if gpus else "gloo")
    rank = dist.get_rank()
    trainer = Trainer(rank, torch.device(f"cuda:{rank % gpus}" if gpus else "cpu"))
    losses = [trainer.step() for _ in range(STEPS)]
    if rank == 0:
        print(*(f"step {step}: loss {loss:.4f}" for step, loss in enumerate(losses)), sep="\n")
        print(trainer.digest())
    dist.destroy_process_group()
