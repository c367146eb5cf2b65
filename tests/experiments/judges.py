"""Classifiers in plain PyTorch, which judge results and are never trained against."""

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F

from tests.experiments.common import RUNS


def fitted(name, judge, next_batch, steps):
    if (path := RUNS / f"judge of {name}.safetensors").exists():
        judge.load_state_dict(load_file(path))
        return judge.eval()
    optimizer = torch.optim.AdamW(judge.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for step in range(steps):
        inputs, labels = next_batch(step)
        optimizer.zero_grad()
        F.cross_entropy(judge(inputs), labels).backward()
        optimizer.step()
        schedule.step()
    RUNS.mkdir(parents=True, exist_ok=True)
    save_file({key: value.contiguous() for key, value in judge.state_dict().items()}, path)
    return judge.eval()


def picture_judge(name, next_batch, channels, side, classes, steps):
    torch.manual_seed(1234)
    first = [nn.AvgPool2d(2)] if side > 32 else []
    judge = nn.Sequential(
        *first, nn.Conv2d(channels, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(),
        nn.Flatten(), nn.Dropout(0.25),
        nn.Linear(64 * (min(side, 32) // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, classes),
    ).to(memory_format=torch.channels_last)  # fmt: skip
    return fitted(name, judge, next_batch, steps)


@torch.no_grad()
def chances(judge, inputs):
    return torch.cat([judge(chunk).softmax(1) for chunk in inputs.split(500)])


def reads(judge, inputs):
    return chances(judge, inputs).argmax(1)
