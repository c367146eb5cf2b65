"""Chooses how a pretrained model is loaded, by the wires of its box."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from lossloom.runtime.nets.layers import Port
from lossloom.runtime.text.heads import checkpoint_head_order
from lossloom.runtime.text.hub import first_blocks, loading, weights_of
from lossloom.runtime.text.language import Continuer, TextClassifier, TextFeatures, Translator
from lossloom.runtime.text.preprocessing import Preprocessing, from_processor, from_saved_settings, from_timm_config
from lossloom.runtime.text.vision import ImageClassifier, ImageFeatures


def pretrained(
    inputs: Sequence[Port], outputs: Sequence[Port], model: str, layers: int | None, resize: bool, is_fixed: bool
) -> nn.Module:
    with loading(model) as hub:
        config = hub.AutoConfig.from_pretrained(model, trust_remote_code=False)
        if not any(port.tokenizer for port in inputs):
            preprocess = _preprocessing(hub, config, model, inputs[0], resize)
            order = (
                None if layers else checkpoint_head_order(config, "ForImageClassification", outputs, is_fixed, model)
            )
            if order:
                return ImageClassifier(weights_of(hub.AutoModelForImageClassification, model), preprocess, order)
            return ImageFeatures(first_blocks(weights_of(hub.AutoModel, model), layers), preprocess, inputs[0], outputs)
        if outputs[0].tokenizer and config.is_encoder_decoder:
            return Translator(weights_of(hub.AutoModelForSeq2SeqLM, model), inputs)
        if outputs[0].tokenizer:
            return Continuer(first_blocks(weights_of(hub.AutoModelForCausalLM, model), layers), inputs)
        if order := checkpoint_head_order(config, "ForSequenceClassification", outputs, is_fixed, model):
            return TextClassifier(weights_of(hub.AutoModelForSequenceClassification, model), inputs, order)
        whole = weights_of(hub.AutoModel, model)
        encoder = whole.get_encoder() if config.is_encoder_decoder else whole
        return TextFeatures(first_blocks(encoder, layers), inputs, outputs)


def _preprocessing(hub: Any, config: Any, model: str, picture: Port, resize: bool) -> Preprocessing:
    _, height, width = picture.shape
    if settings := getattr(config, "pretrained_cfg", None):
        return from_timm_config(settings, (height, width), resize)
    try:
        processor = hub.AutoImageProcessor.from_pretrained(model, backend="pil", trust_remote_code=False)
    except (ImportError, ValueError):  # Some processors need torchvision, which lossloom doesn't.
        return from_saved_settings(hub.ImageProcessingMixin.get_image_processor_dict(model)[0], (height, width), resize)
    return from_processor(processor, (height, width), resize)
