"""DDP training that ends with the bits of train_plain.py, whichever workers are killed.

python train.py [KILLS]
"""

import os
import random
import signal
import sys
import time

import torch
from torch.nn.parallel import DistributedDataParallel
from training import STEPS, digest, make_net, make_optimizer, make_schedule, train_step

import regroup.torch


class Trainer(regroup.torch.Actor):
    def __init__(self) -> None:
        torch.manual_seed(self.rank)
        self.net = self.keep("net", make_net)
        self.adam = self.keep("adam", lambda: make_optimizer(self.net))
        self.schedule = self.keep("schedule", lambda: make_schedule(self.adam))
        self.ddp = DistributedDataParallel(self.net)

    def step(self) -> float:
        return train_step(self.ddp, self.adam, self.schedule, self.device)

    def digest(self) -> str:
        return digest(self.net)


if __name__ == "__main__":
    kills = random.sample(range(STEPS), int(sys.argv[1]) if sys.argv[1:] else 0)
    with regroup.World(ranks=2, share_gpus=True, max_restarts=STEPS, timeout=120) as world:
        trainer = world.spawn(Trainer)
        for step in range(STEPS):
            victim = random.choice(world.status().result().devices).pid
            loss = trainer.step()
            if step in kills:
                time.sleep(random.uniform(0, 0.003))
                os.kill(victim, signal.SIGKILL)
            print(f"step {step}: loss {loss.result():.4f} at attempt {loss.attempts}")
            if step in kills:
                trainer.digest().result()  # The next victim is then one of the new workers.
        print(trainer.digest().result())
