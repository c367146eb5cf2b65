"""The operators of a compound function."""

from functools import reduce

import torch
from torch import Tensor


def weighted_sum(*terms: Tensor, weights: tuple[float, ...]) -> Tensor:
    total = terms[0] if weights[0] == 1 else weights[0] * terms[0]
    for term, weight in zip(terms[1:], weights[1:], strict=True):
        total = torch.add(total, term, alpha=weight)
    return total


def scalar_product(*factors: Tensor) -> Tensor:
    return reduce(torch.mul, factors)


def scalar_power(base: Tensor, exponent: Tensor) -> Tensor:
    return base**exponent


def scalar_min(*values: Tensor) -> Tensor:
    return reduce(torch.minimum, values)


def scalar_max(*values: Tensor) -> Tensor:
    return reduce(torch.maximum, values)


def scalar_function(value: Tensor, name: str) -> Tensor:
    result: Tensor = getattr(torch, name)(value)
    return result
