"""From sentences to rows of tokens and back. A row ends in the `end` token, and is then padded with -1."""

import sys
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from lossloom.runtime.text.hub import loading


class Tokenizer:
    """This one needs no download: its tokens are the bytes of UTF-8."""

    size, end = 257, 256

    def pieces(self, sentences: list[str]) -> Sequence[Sequence[int]]:
        return [sentence.encode() for sentence in sentences]

    def sentences(self, rows: list[list[int]]) -> list[str]:
        return [bytes(row).decode(errors="replace") for row in rows]

    def word_starts(self) -> Tensor:
        """For each token, whether it begins a word."""
        return torch.arange(self.size) == ord(" ")

    def encode(self, sentences: list[str], length: int, owner: str) -> Tensor:
        pieces, rows = self.pieces(sentences), np.full((len(sentences), length), -1, np.int32)
        for row, tokens in zip(rows, pieces, strict=True):
            row[: min(len(tokens) + 1, length)] = [*tokens[: length - 1], self.end]
        if cut := sum(len(tokens) >= length for tokens in pieces):
            print(f"{cut:,} of {len(rows):,} sentences of {owner} were cut to {length} tokens", file=sys.stderr)
        return torch.from_numpy(rows)

    def decode(self, tokens: Tensor) -> list[str]:
        return self.sentences([[token for token in row if token not in (-1, self.end)] for row in tokens.tolist()])


class _Pretrained(Tokenizer):
    def __init__(self, name: str) -> None:
        with loading(name) as transformers:
            self._own = own = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            ends = [token for token in (own.eos_token_id, own.sep_token_id) if token is not None]
            if not ends:
                raise ValueError("its tokenizer has no token that ends a sentence")
        self.size, self.end = len(own), ends[0]
        self._start = [] if own.cls_token_id is None else [own.cls_token_id]

    def pieces(self, sentences: list[str]) -> Sequence[Sequence[int]]:
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return [self._start + row for row in self._own(sentences, **options)["input_ids"]]

    def sentences(self, rows: list[list[int]]) -> list[str]:
        return [
            self._own.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip() for row in rows
        ]

    def word_starts(self) -> Tensor:
        (word,) = self._own("a", add_special_tokens=False)["input_ids"][-1:]
        pairs = self._own.backend_tokenizer.decode_batch([[word, token, word] for token in range(self.size)], False)
        return torch.tensor([pair.strip()[1:2] == " " for pair in pairs])


@cache
def tokenizer_named(name: str) -> Tokenizer:
    return Tokenizer() if name == "bytes" else _Pretrained(name)
