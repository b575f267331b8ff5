"""What train.py and train_plain.py share. Nothing here knows of regroup."""

import hashlib

import torch
from torch import nn

STEPS = 60


def make_net() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 256), nn.GELU(), nn.Dropout(0.1), nn.Linear(256, 1))


def make_optimizer(net: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(net.parameters(), lr=0.01)


def make_schedule(optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=STEPS)


def train_step(
    ddp: nn.Module,
    optimizer: torch.optim.Optimizer,
    schedule: torch.optim.lr_scheduler.LRScheduler,
    device: torch.device,
) -> float:
    inputs = torch.randn(64, 32, device=device)
    loss = nn.functional.mse_loss(ddp(inputs), inputs[:, :4].sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    return float(loss.item())


def digest(net: nn.Module) -> str:
    """Returns a hash of every bit of the weights."""
    return hashlib.sha256(
        nn.utils.parameters_to_vector(net.parameters()).numpy(force=True)
    ).hexdigest()
