"""Pretrained image models, text encoders and generators, fitted to a box's wires."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.layers import Port, linear_head, one_or_all
from lossloom.runtime.text.hub import loading
from lossloom.runtime.text.networks import Conditioned, pooled, tokenizer_of
from lossloom.runtime.text.wires import Generator

_SAFELY = {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}


class _Pretrained(nn.Module):
    """Its model stays in evaluation mode as it trains: no dropout, and the batch statistics that it came with."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.eval()
        return self


class _Seeing(_Pretrained):
    mean: Tensor
    std: Tensor

    def __init__(
        self, model: Any, preparation: dict[str, Any], picture: Port, outputs: Sequence[Port], resize: bool
    ) -> None:
        super().__init__(model)
        for name, default in (("mean", 0.0), ("std", 1.0)):
            values = preparation.get(f"image_{name}", preparation.get(name, default))
            values = values if preparation.get("do_normalize", True) else default
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        size = preparation.get("crop_size") or preparation.get("size") or preparation.get("input_size", [224])[-1]
        sides = (
            [size.get(key, size.get("shortest_edge")) for key in ("height", "width")]
            if isinstance(size, dict)
            else [size] * 2
        )
        self.size: Any = sides if resize else None
        with torch.no_grad():
            maps, code = self._features(torch.zeros(1, *picture.shape))
        self.heads = nn.ModuleList()
        self.gives_maps = [port.shape == maps.shape[1:] for port in outputs]
        for port, gives_maps in zip(outputs, self.gives_maps, strict=True):
            if len(port.shape) > 1 and not gives_maps:
                raise ValueError(f"its features have shape {list(maps.shape[1:])}, or {code.shape[1]} when pooled")
            is_own = gives_maps or port.size == code.shape[1]
            self.heads.append(nn.Identity() if is_own else linear_head(code.shape[1], port))

    def _features(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        if self.size:
            pictures = F.interpolate(pictures, self.size, mode="bilinear", antialias=True)
        pixels = (pictures.expand(-1, 3, -1, -1) - self.mean) / self.std
        maps = self.model(pixel_values=pixels.contiguous(memory_format=torch.channels_last)).last_hidden_state
        return maps, maps.mean((2, 3) if maps.dim() == 4 else 1)

    def forward(self, pictures: Tensor) -> Any:
        maps, code = self._features(pictures)
        return one_or_all([maps if own else head(code) for head, own in zip(self.heads, self.gives_maps, strict=True)])


class _OnText(_Pretrained):
    def __init__(self, model: Any, inputs: Sequence[Port]) -> None:
        super().__init__(model)
        table = model.get_input_embeddings().weight
        if (size := tokenizer_of(inputs).size) > len(table):
            raise ValueError(f"it knows {len(table):,} tokens, but the text's tokenizer has {size:,}")
        self.width, self.embed = table.shape[1], Conditioned(inputs, table.shape[1], float(table.detach().std()))

    def read(self, *wires: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.model.get_input_embeddings()
        vectors, real = self.embed(embeddings.weight, *wires)
        return vectors * getattr(embeddings, "embed_scale", 1), real


class _Classifier(_OnText):
    """A checkpoint that already classifies into as many labels keeps its own head."""

    def __init__(self, model: Any, inputs: Sequence[Port], outputs: Sequence[Port], has_head: bool) -> None:
        super().__init__(model, inputs)
        self.heads = nn.ModuleList(linear_head(model.config.hidden_size, port) for port in outputs if not has_head)

    def forward(self, *wires: Tensor) -> Any:
        vectors, real = self.read(*wires)
        result = self.model(inputs_embeds=vectors, attention_mask=real.long())
        if not self.heads:
            return result.logits
        code = pooled(result.last_hidden_state, real)
        return one_or_all([head(code) for head in self.heads])


class _Translator(_OnText, Generator):
    def start(self, *wires: Tensor) -> Any:
        vectors, real = self.read(*wires)
        return self.model.get_encoder()(inputs_embeds=vectors, attention_mask=real.long()), real.long(), None

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        encoded, real, cache = state
        result = self.model(
            encoder_outputs=encoded,
            attention_mask=real,
            decoder_input_ids=previous.masked_fill(previous < 0, self.model.config.decoder_start_token_id),
            cache=cache,
            use_cache=previous.shape[1] == 1,
        )
        return result.logits, (encoded, real, result.cache)


class _Continuer(_OnText, Generator):
    """Its prompt is the input, whose padding takes up no positions."""

    def start(self, *wires: Tensor) -> Any:
        return *self.read(*wires), None

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        prompt, real, cache = state
        said = self.model.get_input_embeddings()(previous.masked_fill(previous < 0, self.model.config.eos_token_id))
        vectors, real = torch.cat([prompt, said], 1), F.pad(real, (0, previous.shape[1]), value=True)
        result = self.model(
            inputs_embeds=vectors,
            attention_mask=real.long(),
            position_ids=(real.cumsum(1) - 1)[:, -vectors.shape[1] :],
            cache=cache,
            use_cache=previous.shape[1] == 1,
            logits_to_keep=previous.shape[1],
        )
        return result.logits, (prompt[:, :0], real, result.cache)


def _cut(model: Any, layers: int | None) -> Any:
    """Keeps the first blocks of a model: a ResNet's stages, or a transformer's layers."""
    if layers is not None:
        blocks = next((found for found in model.modules() if isinstance(found, nn.ModuleList)), nn.ModuleList())
        if len(blocks) < layers:
            raise ValueError(f"it has only {len(blocks)} blocks to keep")
        del blocks[layers:]
    return model


def pretrained(
    inputs: Sequence[Port], outputs: Sequence[Port], model: str, layers: int | None, resize: bool
) -> nn.Module:
    with loading(model) as hub:
        config = hub.AutoConfig.from_pretrained(model, trust_remote_code=False)

        def load(kind: Any) -> Any:
            return kind.from_pretrained(model, **_SAFELY)

        if not any(port.tokenizer for port in inputs):
            own = getattr(config, "pretrained_cfg", None)
            preparation = own or hub.ImageProcessingMixin.get_image_processor_dict(model)[0]
            return _Seeing(_cut(load(hub.AutoModel), layers), preparation, inputs[0], outputs, resize)
        if outputs[0].tokenizer and config.is_encoder_decoder:
            return _Translator(load(hub.AutoModelForSeq2SeqLM), inputs)
        if outputs[0].tokenizer:
            return _Continuer(_cut(load(hub.AutoModelForCausalLM), layers), inputs)
        classifies = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        is_encoder = not config.is_encoder_decoder and type(config) in hub.MODEL_FOR_MASKED_LM_MAPPING
        if classifies and is_encoder and [port.shape for port in outputs] == [(config.num_labels,)]:
            return _Classifier(load(hub.AutoModelForSequenceClassification), inputs, outputs, True)
        whole = load(hub.AutoModel)
        return _Classifier(
            _cut(whole.get_encoder() if config.is_encoder_decoder else whole, layers), inputs, outputs, False
        )
