"""Text as tensors, and the calling of modules that generate it.

A text wire holds token ids, padded with -1. Where a gradient must pass, they are one-hot, and padding is all zeros.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.ops.wires import tokens
from lossloom.runtime.text.tokenizers import Tokenizer


def tokens_of(wire: Tensor, length: int) -> Tensor:
    """The wire's token ids, padded to `length`."""
    return F.pad(tokens(wire), (0, length - wire.shape[1]), value=-1)


def trimmed(wire: Tensor) -> tuple[Tensor, Tensor]:
    """The wire without the padding that all its rows have, and a mask of its real tokens."""
    real = tokens(wire) >= 0
    longest = max(1, int(real.sum(1).max()))
    return wire[:, :longest], real[:, :longest]


def embedded(wire: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's row of the table, with zeros for padding, and the mask of real tokens."""
    wire, real = trimmed(wire)
    rows = F.embedding(wire.clamp(min=0), table) if wire.dim() == 2 else wire @ table[: wire.shape[2]]
    return rows * real[..., None], real


def straight_through(logits: Tensor, chosen: Tensor) -> Tensor:
    """The `chosen` tokens one-hot, with the gradient of the softmax."""
    soft = logits.float().softmax(2)
    real = (chosen >= 0)[..., None]
    return ((soft - soft.detach()) * real).scatter_add_(2, chosen.clamp(min=0)[..., None], real.to(soft.dtype))


def ended(chosen: Tensor, end: int) -> Tensor:
    """Pads each row after its first `end`. A row that has none gets one in its last place."""
    chosen = F.pad(chosen[:, :-1], (0, 1), value=end)
    is_end = chosen == end
    return chosen.masked_fill(is_end.cumsum(1) - is_end.long() > 0, -1)


class Generator(nn.Module):
    """A module that writes a text one token at a time. Subclass it to write your own."""

    def start(self, *wires: Tensor) -> Any:
        """Reads the inputs, and gives a state."""
        raise NotImplementedError

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        """Logits for the token after each of `previous`, and the new state. At a text's start, `previous` is -1."""
        raise NotImplementedError


class DecodingGenerator(Generator):
    """A generator that does its own greedy decoding."""

    def decoded(self, wires: Sequence[Tensor], length: int) -> Tensor:
        """Up to `length` tokens for each row, the last of them the end token, padded with -1."""
        raise NotImplementedError


class Writer:
    """A wrapper that calls a module and turns its text outputs into text wires.

    `lengths` maps each text output's position to its length. If output `forced` is teacher-forced, its target is the
    last input.
    """

    def __init__(
        self,
        module: nn.Module,
        call: Callable[..., Any],
        lengths: Mapping[int, int],
        forced: int | None,
        tokenizer: Tokenizer,
    ) -> None:
        self._module = module
        self._call = call
        self._lengths = lengths
        self._forced = forced
        self._tokenizer = tokenizer

    def __call__(self, *wires: Tensor) -> Any:
        inputs = wires if self._forced is None else wires[:-1]
        module = self._module
        if not isinstance(module, Generator):
            result = self._call(*inputs)
            results = enumerate(result if isinstance(result, tuple | list) else (result,))
            return tuple(
                self._as_text(output, index) if index in self._lengths else output for index, output in results
            )
        if self._forced is not None:
            return self._logits(module, inputs, trimmed(tokens(wires[-1]))[0])
        with torch.no_grad():
            chosen = self._decoded(module, inputs)
        if not torch.is_grad_enabled():
            return tokens_of(chosen, self._lengths[0])
        # Decoding has no gradient, so the chosen tokens are scored again with teacher forcing.
        return straight_through(self._logits(module, inputs, chosen), chosen)

    def _logits(self, module: Generator, inputs: tuple[Tensor, ...], target: Tensor) -> Tensor:
        """The teacher-forced logits for each token of `target`."""
        logits, _ = module.advance(module.start(*inputs), F.pad(target[:, :-1], (1, 0), value=-1))
        return logits[..., : self._tokenizer.size]

    def _decoded(self, module: Generator, inputs: tuple[Tensor, ...]) -> Tensor:
        """The token ids from greedy decoding."""
        if isinstance(module, DecodingGenerator):
            return module.decoded(inputs, self._lengths[0])
        state, end = module.start(*inputs), self._tokenizer.end
        chosen = [inputs[0].new_full((len(inputs[0]), 1), -1, dtype=torch.long)]
        done = chosen[0] == end
        while len(chosen) <= self._lengths[0] and not done.all():
            logits, state = module.advance(state, chosen[-1])
            chosen.append(logits[..., : self._tokenizer.size].argmax(2))
            done = done | (chosen[-1] == end)
        return ended(torch.cat(chosen[1:], 1), end)

    def _as_text(self, output: Tensor, position: int) -> Tensor:
        """The text wire for an output that a module gave whole, as tokens or as logits."""
        length, size = self._lengths[position], self._tokenizer.size
        if output.dim() == 2 and not output.is_floating_point() and output.shape[1] <= length:
            return tokens_of(output.long(), length)
        if output.shape[1:] != (length, size):
            raise ValueError(f"a text needs logits of shape [batch, {length}, {size}], not {list(output.shape)}")
        if position == self._forced:
            return output
        chosen = ended(output.argmax(2), self._tokenizer.end)
        return straight_through(output, chosen) if output.requires_grad else chosen
