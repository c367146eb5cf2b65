"""Pretrained models as a run of format 1 called them. Its weights were trained to these inputs and label orders."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.layers import Port, linear_head, one_or_all
from lossloom.runtime.text.hub import first_blocks, loading, weights_of
from lossloom.runtime.text.language import OnText
from lossloom.runtime.text.networks import pooled
from lossloom.runtime.text.preprocessing import from_saved_settings
from lossloom.runtime.text.vision import ImageFeatures
from lossloom.runtime.text.wires import Generator


class _Embedding(OnText):
    """It reads the wire's tokens as they are, as `inputs_embeds`."""

    def read(self, *wires: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.model.get_input_embeddings()
        vectors, real = self.embed(embeddings.weight, *wires)
        return vectors * getattr(embeddings, "embed_scale", 1), real.long()


class _Classifier(_Embedding):
    """With no `outputs` to make heads for, it has its own."""

    def __init__(self, model: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        super().__init__(model, inputs)
        self.heads = nn.ModuleList(linear_head(model.config.hidden_size, port) for port in outputs)

    def forward(self, *wires: Tensor) -> Any:
        vectors, real = self.read(*wires)
        result = self.model(inputs_embeds=vectors, attention_mask=real)
        if not self.heads:
            return result.logits
        return one_or_all([head(pooled(result.last_hidden_state, real)) for head in self.heads])


class _Translator(_Embedding, Generator):
    def start(self, *wires: Tensor) -> Any:
        vectors, real = self.read(*wires)
        return self.model.get_encoder()(inputs_embeds=vectors, attention_mask=real), real, None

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


class _Continuer(_Embedding, Generator):
    """Two end tokens stand between its prompt and what it writes."""

    def start(self, *wires: Tensor) -> Any:
        return *self.read(*wires), None

    def advance(self, state: Any, previous: Tensor) -> tuple[Tensor, Any]:
        prompt, real, cache = state
        said = self.model.get_input_embeddings()(previous.masked_fill(previous < 0, self.model.config.eos_token_id))
        vectors, real = torch.cat([prompt, said], 1), F.pad(real, (0, previous.shape[1]), value=1)
        result = self.model(
            inputs_embeds=vectors,
            attention_mask=real,
            position_ids=(real.cumsum(1) - 1)[:, -vectors.shape[1] :],
            cache=cache,
            use_cache=previous.shape[1] == 1,
            logits_to_keep=previous.shape[1],
        )
        return result.logits, (prompt[:, :0], real, result.cache)


def pretrained_in_format_1(
    inputs: Sequence[Port], outputs: Sequence[Port], model: str, layers: int | None, resize: bool
) -> nn.Module:
    with loading(model) as hub:
        config = hub.AutoConfig.from_pretrained(model, trust_remote_code=False)
        if not any(port.tokenizer for port in inputs):
            own = getattr(config, "pretrained_cfg", None)
            settings = own or hub.ImageProcessingMixin.get_image_processor_dict(model)[0]
            blocks = first_blocks(weights_of(hub.AutoModel, model), layers)
            _, height, width = inputs[0].shape
            return ImageFeatures(blocks, from_saved_settings(settings, (height, width), resize), inputs[0], outputs)
        if outputs[0].tokenizer and config.is_encoder_decoder:
            return _Translator(weights_of(hub.AutoModelForSeq2SeqLM, model), inputs)
        if outputs[0].tokenizer:
            return _Continuer(first_blocks(weights_of(hub.AutoModelForCausalLM, model), layers), inputs)
        classifies = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        is_encoder = not config.is_encoder_decoder and type(config) in hub.MODEL_FOR_MASKED_LM_MAPPING
        if classifies and is_encoder and [port.shape for port in outputs] == [(config.num_labels,)]:
            return _Classifier(weights_of(hub.AutoModelForSequenceClassification, model), inputs, ())
        whole = weights_of(hub.AutoModel, model)
        encoder = whole.get_encoder() if config.is_encoder_decoder else whole
        return _Classifier(first_blocks(encoder, layers), inputs, outputs)
