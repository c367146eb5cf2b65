"""Pretrained text encoders and generators, fitted to a box's wires."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.layers import Port, linear_head, one_or_all
from lossloom.runtime.ops.wires import tokens
from lossloom.runtime.text.hub import Pretrained
from lossloom.runtime.text.networks import Conditioned, pooled, tokenizer_of
from lossloom.runtime.text.wires import DecodingGenerator, trimmed

# What greedy decoding keeps of a model's settings for generation. The rest are for sampling, beams and lengths.
_TOKEN_SETTINGS = (
    *("bos_token_id", "decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id"),
    *("bad_words_ids", "begin_suppress_tokens"),
)


class Prompt(NamedTuple):
    """The input of a text model.

    `vectors` are the embeddings of `ids`, through which any gradient passes. `real` is False at padding.
    """

    ids: Tensor
    vectors: Tensor
    real: Tensor

    @property
    def arguments(self) -> dict[str, Tensor]:
        return {"input_ids": self.ids, "attention_mask": self.real.long()}


class OnText(Pretrained):
    """A model that reads one text, after a position that holds any other inputs."""

    def __init__(self, model: Any, inputs: Sequence[Port]) -> None:
        super().__init__(model)
        table = self._table()
        tokenizer = tokenizer_of(inputs)
        if tokenizer.size > len(table):
            raise ValueError(f"it knows {len(table):,} tokens, but the text's tokenizer has {tokenizer.size:,}")
        self.embed = Conditioned(inputs, table.shape[1], float(table.detach().std()))
        self.vocabulary, self.end = tokenizer.size, tokenizer.end
        self.adds_end, self.prompt_start = tokenizer.adds_end, tokenizer.prompt_start
        pad = getattr(model.config, "pad_token_id", None)
        # The id at the position of the other inputs. Models look among the ids for padding and for the end.
        self.filler = min({0, 1, 2} - {pad, self.end})
        if pad is None or not 0 <= pad < len(table):
            pad = self.end if self.adds_end else self.filler
        self.pad = pad

    def _table(self) -> Tensor:
        """The embeddings of the tokens that it reads. An encoder may have its own."""
        is_whole = self.model.config.is_encoder_decoder and hasattr(self.model.base_model, "decoder")
        reader = self.model.get_encoder() if is_whole else self.model
        table: Tensor = reader.get_input_embeddings().weight
        return table

    def prompt(self, wires: Sequence[Tensor], pads_left: bool = False) -> Prompt:
        """The text with just the special tokens that its tokenizer gives, after a position for any other inputs."""
        table = self._table()
        vectors, real = self.embed(table, *wires)
        text = trimmed(tokens(wires[self.embed.is_text.index(True)]))[0].long()
        others = real.shape[1] - text.shape[1]
        ids = F.pad(text, (others, 0), value=self.filler)
        if self.adds_end:
            is_added = (ids == self.end) & (real.cumsum(1) == real.sum(1, keepdim=True))
            # An empty sentence keeps it if there would be nothing else to read.
            has_more = real.sum(1, keepdim=True) + len(self.prompt_start) > 1
            real = real & ~(is_added & has_more)
        start = ids.new_tensor(self.prompt_start).expand(len(ids), -1)

        def insert_start(whole: Tensor, inserted: Tensor) -> Tensor:
            return torch.cat([whole[:, :others], inserted, whole[:, others:]], 1)

        ids = insert_start(ids, start)
        vectors = insert_start(vectors, F.embedding(start, table))
        real = insert_start(real, start >= 0)
        # Moves all the padding to one side, and drops the columns that hold nothing else.
        longest = max(1, int(real.sum(1).max()))
        order = real.byte().argsort(dim=1, descending=not pads_left, stable=True)
        order = order[:, -longest:] if pads_left else order[:, :longest]
        real = real.gather(1, order)
        vectors = vectors.take_along_dim(order[..., None], 1)
        return Prompt(ids.gather(1, order).masked_fill(~real, self.pad), vectors, real)

    @contextmanager
    def reading(self, prompt: Prompt) -> Iterator[None]:
        """Makes the model's first embedding look-up return the prompt's vectors.

        Given `inputs_embeds` instead, some models skip their embedding scale, and some can't find their last token.
        """
        table = self._table()
        waiting = [prompt.vectors]

        def substitute(layer: nn.Module, _: object, looked_up: Tensor) -> Tensor:
            if not waiting:
                return looked_up
            vectors = waiting.pop() * getattr(layer, "embed_scale", 1)
            return torch.cat([vectors, looked_up[:, vectors.shape[1] :]], 1)

        with ExitStack() as hooks:
            for layer in self.model.modules():
                if getattr(layer, "weight", None) is table and not isinstance(layer, nn.Linear):
                    hooks.enter_context(layer.register_forward_hook(substitute))
            yield
        if waiting:
            raise ValueError("the model never looked its tokens up in its input embeddings")


class TextClassifier(OnText):
    """A text model with its pretrained head. `order` lists the head's outputs in the wire's order."""

    def __init__(self, model: Any, inputs: Sequence[Port], order: list[int]) -> None:
        super().__init__(model, inputs)
        self.order = order
        model.config.pad_token_id = self.pad  # By this a causal model finds each sentence's last token.

    def forward(self, *wires: Tensor) -> Any:
        prompt = self.prompt(wires)
        with self.reading(prompt):
            return self.model(**prompt.arguments).logits[:, self.order]


class TextFeatures(OnText):
    """A text model with new heads on the mean of its token features."""

    def __init__(self, model: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        super().__init__(model, inputs)
        self.heads = nn.ModuleList(linear_head(model.config.hidden_size, port) for port in outputs)

    def forward(self, *wires: Tensor) -> Any:
        prompt = self.prompt(wires)
        with self.reading(prompt):
            code = pooled(self.model(**prompt.arguments).last_hidden_state, prompt.real)
        return one_or_all([head(code) for head in self.heads])


class _Writing(OnText, DecodingGenerator):
    """A text model that decodes with transformers' `generate`. Its state is its input and the tokens so far."""

    def __init__(self, model: Any, inputs: Sequence[Port]) -> None:
        super().__init__(model, inputs)
        settings = model.generation_config
        self.closing = tokenizer_of(inputs).closing
        ends = settings.eos_token_id if isinstance(settings.eos_token_id, list) else [settings.eos_token_id]
        self.stops = sorted({self.closing[0], *ends} - {None})
        unknown = range(self.vocabulary, len(model.get_output_embeddings().weight))
        model.generation_config = type(settings)(
            **{name: getattr(settings, name, None) for name in _TOKEN_SETTINGS},
            eos_token_id=self.stops,
            pad_token_id=self.pad,
            suppress_tokens=[*(settings.suppress_tokens or ()), *unknown] or None,
        )

    def closed(self, written: Tensor, length: int) -> Tensor:
        """Cuts each row at its first end token of any kind, adds the tokenizer's closing, and pads with -1."""
        rows = []
        for row in written.tolist():
            stop = next((index for index, token in enumerate(row) if token in self.stops), len(row))
            capacity = max(0, length - len(self.closing))
            row = [*row[: min(stop, capacity)], *self.closing][-length:]
            rows.append(written.new_tensor(row))
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)


class Translator(_Writing):
    """An encoder-decoder."""

    def __init__(self, model: Any, inputs: Sequence[Port]) -> None:
        super().__init__(model, inputs)
        settings = model.generation_config
        self.first = settings.decoder_start_token_id
        # mBART is trained to start from its target's last token. Where that is a language's, only the settings know it.
        is_known = self.first is not None and (
            len(self.closing) > 1 or getattr(model.config, "pad_token_id", None) is None
        )
        if not is_known and hasattr(model, "prepare_decoder_input_ids_from_labels"):
            self.first = int(model.prepare_decoder_input_ids_from_labels(torch.tensor([self.closing]))[0, 0])
        if self.first is None:
            raise ValueError("it has no `decoder_start_token_id`")
        if settings.decoder_start_token_id is None:
            settings.decoder_start_token_id = self.first

    def start(self, *wires: Tensor) -> Any:
        prompt = self.prompt(wires)
        with self.reading(prompt):
            encoded = self.model.get_encoder()(**prompt.arguments)
        return {"encoder_outputs": encoded, "attention_mask": prompt.real.long()}, prompt.ids[:, :0]

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        encoded, written = state
        written = torch.cat([written, previous.masked_fill(previous < 0, self.first)], 1)
        logits = self.model(**encoded, decoder_input_ids=written, use_cache=False).logits
        return logits[:, -previous.shape[1] :], (encoded, written)

    def decoded(self, wires: Sequence[Tensor], length: int) -> Tensor:
        encoded, _ = self.start(*wires)
        return self.closed(self.model.generate(**encoded, max_new_tokens=length)[:, 1:], length)


class Continuer(_Writing):
    """A causal model, which writes straight on from its input."""

    def start(self, *wires: Tensor) -> Any:
        prompt = self.prompt(wires, pads_left=True)
        return prompt, prompt.ids[:, :0]

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        prompt, written = state
        written = torch.cat([written, previous], 1)
        # The very first token is only a mark: the prompt's last one comes before the first that is written.
        ids = torch.cat([prompt.ids, written[:, 1:].masked_fill(written[:, 1:] < 0, self.pad)], 1)
        mask = F.pad(prompt.real, (0, written.shape[1] - 1), value=True).long()
        optional = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0), "logits_to_keep": previous.shape[1]}
        accepted = {name: value for name, value in optional.items() if name in signature(self.model.forward).parameters}
        with self.reading(prompt):
            logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False, **accepted).logits
        return logits[:, -previous.shape[1] :], (prompt, written)

    def decoded(self, wires: Sequence[Tensor], length: int) -> Tensor:
        prompt = self.prompt(wires, pads_left=True)
        with self.reading(prompt):
            whole = self.model.generate(**prompt.arguments, max_new_tokens=length)
        return self.closed(whole[:, prompt.ids.shape[1] :], length)
