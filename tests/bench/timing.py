"""Times training steps side by side."""

import itertools
import statistics
import time

import torch

ROUNDS, SECONDS_A_ROUND = 7, 0.3


def seconds(step, batches, count):
    """The mean time of `count` steps. Reading the last loss waits for a GPU."""
    start = time.perf_counter()
    for batch in itertools.islice(itertools.cycle(batches), count):
        loss = step(batch)
    float(loss)
    return (time.perf_counter() - start) / count


def median_seconds(steps, batches):
    """For each named step. They take turns, so that a slow spell of the machine falls on all of them."""
    count = max(3, round(SECONDS_A_ROUND / seconds(next(iter(steps.values())), batches, 3)))
    rounds = [{name: seconds(step, batches, count) for name, step in steps.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in steps}


def use_exact_float32():
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False
