"""The small built-in networks for text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.layers import Port, linear_head, one_or_all
from lossloom.runtime.ops.wires import tokens
from lossloom.runtime.text.tokenizers import Tokenizer, tokenizer_named
from lossloom.runtime.text.wires import Generator, embedded, trimmed


def tokenizer_of(ports: Sequence[Port]) -> Tokenizer:
    return tokenizer_named(next(port.tokenizer for port in ports if port.tokenizer))


class Conditioned(nn.Module):
    """Embeds a text, after one more position that holds all the other inputs, if there are any."""

    def __init__(self, inputs: Sequence[Port], width: int, scale: float = 1.0) -> None:
        super().__init__()
        self.is_text, self.scale = [bool(port.tokenizer) for port in inputs], scale
        others = sum(port.size for port in inputs if not port.tokenizer)
        self.others = nn.Linear(others, width) if others else None

    def forward(self, table: Tensor, *wires: Tensor) -> tuple[Tensor, Tensor]:
        marked = list(zip(wires, self.is_text, strict=True))
        parts = [embedded(wire, table) for wire, is_text in marked if is_text]
        if self.others:
            first = self.scale * self.others(torch.cat([wire.flatten(1) for wire, is_text in marked if not is_text], 1))
            parts.insert(0, (first[:, None], first.new_ones(len(first), 1, dtype=torch.bool)))
        vectors, masks = zip(*parts, strict=True)
        return torch.cat(vectors, 1), torch.cat(masks, 1)


class _Encoder(nn.Module):
    def __init__(self, inputs: Sequence[Port], size: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.3 * torch.randn(size, width))
        self.embed = Conditioned(inputs, width)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, *wires: Tensor) -> tuple[Tensor, Tensor]:
        vectors, real = self.embed(self.table, *wires)
        for layer in self.layers:
            vectors = (vectors + F.gelu(layer(vectors.mT)).mT) * real[..., None]
        return vectors, real


def pooled(vectors: Tensor, real: Tensor) -> Tensor:
    """The mean of each text's vectors, without its padding."""
    return (vectors * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class _Reader(nn.Module):
    def __init__(self, encoder: _Encoder, outputs: Sequence[Port], width: int) -> None:
        super().__init__()
        self.encoder, self.heads = encoder, nn.ModuleList(linear_head(width, port) for port in outputs)

    def forward(self, *wires: Tensor) -> Any:
        code = pooled(*self.encoder(*wires))
        return one_or_all([head(code) for head in self.heads])


class _Rewriter(Generator):
    """A GRU that attends to the input. Its hidden state is its cache."""

    def __init__(self, encoder: _Encoder, width: int) -> None:
        super().__init__()
        self.encoder, self.gru = encoder, nn.GRU(width, width, batch_first=True)
        self.join = nn.Linear(2 * width, width)
        self.head = nn.Linear(width, len(encoder.table))

    def start(self, *wires: Tensor) -> Any:
        vectors, real = self.encoder(*wires)
        return vectors, real, pooled(vectors, real).tanh()[None]

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        vectors, real, hidden = state
        embeddings = F.embedding(previous.clamp(min=0), self.encoder.table) * (previous >= 0)[..., None]
        steps, hidden = self.gru(embeddings, hidden)
        attended = (steps @ vectors.mT).masked_fill(~real[:, None], -1e4).softmax(2) @ vectors
        return self.head(self.join(torch.cat([steps, attended], 2)).tanh()), (vectors, real, hidden)


def sequence(inputs: Sequence[Port], outputs: Sequence[Port], width: int) -> nn.Module:
    encoder = _Encoder(inputs, tokenizer_of([*inputs, *outputs]).size, width)
    return _Rewriter(encoder, width) if outputs[0].tokenizer else _Reader(encoder, outputs, width)


class _Lexicon(nn.Module):
    """A bag-of-tokens classifier. The logits are the sum of the tokens' scores, so each word's share is known."""

    starts: Tensor

    def __init__(self, tokenizer: Tokenizer, labels: int, threshold: float | None) -> None:
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(tokenizer.size, labels))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.threshold, self.end = threshold, tokenizer.end
        self.register_buffer("starts", tokenizer.word_starts(), persistent=False)

    def forward(self, text: Tensor) -> Any:
        scores, _ = embedded(text, self.scores)
        logits = scores.sum(1) + self.bias
        if self.threshold is None:
            return logits
        return logits, self._erase_evidence(
            trimmed(tokens(text))[0], scores.detach().float(), logits.detach(), self.threshold
        )

    def _erase_evidence(self, text: Tensor, scores: Tensor, logits: Tensor, threshold: float) -> Tensor:
        """Erases the word that most favours the likeliest label, and any that favours it by more than the threshold."""
        if logits.shape[1] == 1:
            scores, logits = F.pad(scores, (1, 0)), F.pad(logits, (1, 0))
        count = logits.shape[1]
        likeliest = logits.argmax(1).view(-1, 1, 1).expand(-1, text.shape[1], 1)
        label_scores = scores.gather(2, likeliest)[..., 0]
        inside = (text >= 0) & (text != self.end)
        # A token's evidence is its score for that label, less the mean of its other scores.
        evidence = (label_scores * count - scores.sum(2)) / (count - 1) * inside
        words = self.starts[text].cumsum(1)
        by_word = evidence.new_zeros(len(text), text.shape[1] + 1).scatter_add_(1, words, evidence).gather(1, words)
        erased = inside & (by_word > 0) & (by_word >= by_word.amax(1, keepdim=True).clamp(max=threshold))
        padding_last = (erased | (text < 0)).byte().argsort(dim=1, stable=True)
        return text.masked_fill(erased, -1).gather(1, padding_last)


def lexicon(inputs: Sequence[Port], outputs: Sequence[Port], threshold: float) -> nn.Module:
    return _Lexicon(tokenizer_of(inputs), outputs[0].size, threshold if outputs[1:] else None)
