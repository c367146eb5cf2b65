"""Classifiers in plain PyTorch, which judge edits and are never trained against."""

import subprocess
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F


def trained_judge(next_batch, channels, side, classes, steps):
    torch.manual_seed(1234)
    judge = nn.Sequential(
        nn.Conv2d(channels, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * (side // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, classes),
    ).to(memory_format=torch.channels_last)  # fmt: skip
    optimizer = torch.optim.Adam(judge.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for step in range(steps):
        pictures, labels = next_batch(step)
        optimizer.zero_grad()
        F.cross_entropy(judge(pictures), labels).backward()
        optimizer.step()
        schedule.step()
    return judge.eval()


@torch.no_grad()
def share_read_as(judge, pictures, labels):
    return (torch.cat([judge(chunk).argmax(1) for chunk in pictures.split(500)]) == labels).float().mean().item()


def seconds_to_train(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "lossloom.runtime", "train", *map(str, arguments), "--device", "cpu"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start
