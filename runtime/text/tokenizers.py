"""From sentences to rows of tokens and back. A row ends in the `end` token, and is then padded with -1."""

import sys
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from lossloom.runtime.text.hub import loading


class Tokenizer:
    """The base tokenizer, whose tokens are the bytes of UTF-8. It needs no download.

    A row is `opening`, the sentence's pieces and `closing`, whose last token is `end`. Where `adds_end`, the end token
    is lossloom's own, and a pretrained model reads the row without it, after `prompt_start`.
    """

    size, end = 257, 256
    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = (end,)
    prompt_start: tuple[int, ...] = ()
    adds_end = True

    @property
    def special_count(self) -> int:
        """How many tokens the empty sentence encodes to."""
        return len(self.opening) + len(self.closing)

    def pieces(self, sentences: list[str]) -> Sequence[Sequence[int]]:
        return [sentence.encode() for sentence in sentences]

    def sentences(self, rows: list[list[int]]) -> list[str]:
        return [bytes(row).decode(errors="replace") for row in rows]

    def word_starts(self) -> Tensor:
        """For each token, whether it begins a word."""
        return torch.arange(self.size) == ord(" ")

    def encode(self, sentences: list[str], length: int, owner: str) -> Tensor:
        pieces = self.pieces(sentences)
        rows = np.full((len(sentences), length), -1, np.int32)
        capacity = max(0, length - self.special_count)
        for row, tokens in zip(rows, pieces, strict=True):
            whole = [*self.opening, *tokens[:capacity], *self.closing][-length:]
            row[: len(whole)] = whole
        if cut := sum(len(tokens) > capacity for tokens in pieces):
            print(f"{cut:,} of {len(rows):,} sentences of {owner} were cut to {length} tokens", file=sys.stderr)
        return torch.from_numpy(rows)

    def decode(self, tokens: Tensor) -> list[str]:
        return self.sentences([[token for token in row if token not in (-1, self.end)] for row in tokens.tolist()])


class _Pretrained(Tokenizer):
    def __init__(self, name: str) -> None:
        with loading(name) as transformers:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            before, after = self._template()
            ends = [
                token for token in (self._tokenizer.eos_token_id, self._tokenizer.sep_token_id) if token is not None
            ]
            if not after and not ends:
                raise ValueError("its tokenizer has no token that ends a sentence")
        self.adds_end = not after
        if self.adds_end:
            # As for a causal model: the start token begins a prompt, and is no part of what is written after it.
            self.prompt_start, self.closing = before, (ends[0],)
        else:
            self.opening, self.closing = before, after
        self.size, self.end = len(self._tokenizer), self.closing[-1]

    def _template(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The special tokens that it puts before a sentence, and after it."""
        (bare,) = self.pieces(["a"])
        whole = self._tokenizer("a")["input_ids"]
        start = next(index for index in range(len(whole) + 1) if whole[index : index + len(bare)] == bare)
        return tuple(whole[:start]), tuple(whole[start + len(bare) :])

    def pieces(self, sentences: list[str]) -> Sequence[Sequence[int]]:
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        rows: list[list[int]] = self._tokenizer(sentences, **options)["input_ids"]
        return rows

    def sentences(self, rows: list[list[int]]) -> list[str]:
        return [
            self._tokenizer.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()
            for row in rows
        ]

    def word_starts(self) -> Tensor:
        (word,) = self._tokenizer("a", add_special_tokens=False)["input_ids"][-1:]
        pairs = self._tokenizer.backend_tokenizer.decode_batch(
            [[word, token, word] for token in range(self.size)], False
        )
        return torch.tensor([pair.strip()[1:2] == " " for pair in pairs])


@cache
def tokenizer_named(name: str) -> Tokenizer:
    return Tokenizer() if name == "bytes" else _Pretrained(name)
